"""Anthropic's messages. They take OpenAI's sampling fields and checks from `openai/`."""
