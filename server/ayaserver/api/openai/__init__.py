"""OpenAI's wire formats, each a reader and a writer. Wire types end here."""
