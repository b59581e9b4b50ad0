"""Adapters from inference engines to the backend contract."""
