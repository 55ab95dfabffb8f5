"""Pretrained encoders of text and photographs, and how their published weights are read."""
