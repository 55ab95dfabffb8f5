"""Metrics, controls and statistics. No JAX."""
