"""Flax backbones and image encoders."""
