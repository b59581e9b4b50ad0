"""The torch backend's engine, which runs in a child process."""
