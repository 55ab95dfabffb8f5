"""Whether an answer is right. No JAX."""
