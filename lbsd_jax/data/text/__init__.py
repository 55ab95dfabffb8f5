"""Tokenisers, and NLI's bias models."""
