"""Several tokens a step: a tree of draft tokens is verified where a step has room to spare."""
