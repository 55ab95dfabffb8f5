"""Reading users' files, prepared data sets, the feature store and batches. No JAX."""
