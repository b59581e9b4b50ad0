"""From a checkpoint to placed, checked and quantized weights."""
