"""A KServe model server for Aya-expanse on AMD GPUs."""
