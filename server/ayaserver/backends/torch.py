"""The torch backend: our own engine, in a child process."""

from ayaserver.backends.child import ChildBackend


class TorchBackend(ChildBackend):
    module = "ayaserver.engine"
