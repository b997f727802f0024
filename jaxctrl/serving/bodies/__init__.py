"""From the body of a request to what is asked of the engine, for each route."""
