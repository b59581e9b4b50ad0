"""Bytes and sockets: connections, keys, uploads, routes and the send buffer."""
