"""OpenAI's protocol and the playground, over the engine."""
