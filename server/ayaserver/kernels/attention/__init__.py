"""Everything that touches the KV cache's tensor: storing, attending and moving."""
