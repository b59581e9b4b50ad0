"""Matmuls with dense and quantized weights."""
