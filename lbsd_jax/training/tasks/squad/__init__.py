"""Extractive QA with position bias (Ko et al., 2020)."""
