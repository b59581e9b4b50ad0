"""The decoder, built from fused layers."""
