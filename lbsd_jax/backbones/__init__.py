"""The backbones. Each file that registers one has its network, its recipe and its weights."""
