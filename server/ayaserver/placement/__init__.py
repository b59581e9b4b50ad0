"""Facts about the checkpoint and the hardware, and the memory plan made from them."""
