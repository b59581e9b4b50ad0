"""Growing, verifying and learning from trees of draft tokens."""
