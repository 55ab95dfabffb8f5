"""Bytes to values, and back: users' files in, and our own out. No JAX."""
