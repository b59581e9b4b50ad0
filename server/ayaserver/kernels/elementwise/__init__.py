"""The norms and the MLP's gate."""
