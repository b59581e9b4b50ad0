"""LoRA adapters' updates, for any mix of adapters in a step."""
