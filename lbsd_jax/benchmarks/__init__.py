"""A `Benchmark` in each file: where its data is, and how it is trained and reported. No JAX."""
