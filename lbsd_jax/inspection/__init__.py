"""A data set's shortcuts and leaks, and splitting it. No JAX."""
