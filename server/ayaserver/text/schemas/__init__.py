"""JSON schemas as clients write them: walking one, and rewriting it for a grammar."""
