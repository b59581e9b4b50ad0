"""ayaserver and its peers, in turn, on one card: `python -m benchmarks.serving --help`."""
