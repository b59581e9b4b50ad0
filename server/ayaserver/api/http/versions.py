"""Tells when a file that is read while serving has changed."""

import os


def file_version(file: str) -> tuple[int, ...]:
    status = os.stat(file)  # through links: Kubernetes updates a Secret by swapping one
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
