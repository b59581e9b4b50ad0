"""From the internal request to token ids, constraints and sampling."""
