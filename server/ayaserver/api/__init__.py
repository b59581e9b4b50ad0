"""The OpenAI API: request and reply types, routes and streaming."""
