"""Options, defaults and methods become a spec, and a prompt with its spec becomes a request."""
