"""Answers that need no picture, against which every model is set."""
