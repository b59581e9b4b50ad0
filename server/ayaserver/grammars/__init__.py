"""Keeps answers inside a JSON schema or a Lark grammar, for either backend.

A small grammar can overflow llguidance's stack, or take minutes and gigabytes, so no process of the
server ever compiles one. Each runs in a worker of its own, which a supervisor forks and watches.
"""

GRAMMAR_INTERRUPTED = "grammar_interrupted"  # the code of the 503 for a transient failure
