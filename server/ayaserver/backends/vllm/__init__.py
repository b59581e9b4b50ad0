"""The vLLM backend: vLLM's `AsyncLLM`, in a child process.

The front never imports vLLM. That would stall its probes for seconds, may initialise a GPU, and
would replace its metrics. And one process group holds all that vLLM starts, so none is left behind.
"""

from ayaserver.backends.child import ChildBackend


class VllmBackend(ChildBackend):
    module = "ayaserver.backends.vllm"
