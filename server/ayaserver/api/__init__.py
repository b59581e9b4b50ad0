"""The front: from a request on a socket to the backend, and from its tokens to the reply."""
