"""The Responses API, after the Open Responses specification. It stores nothing."""
