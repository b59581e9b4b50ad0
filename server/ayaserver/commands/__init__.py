"""The commands: serve, plan, doctor and quantize."""
