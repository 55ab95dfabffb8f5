"""Filling a feature store, from photographs or from published feature files."""
