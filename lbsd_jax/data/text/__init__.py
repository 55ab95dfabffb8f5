"""Texts as sentences and subwords, and NLI's bias models."""
