"""What `python -m experiments.compile` and `python -m experiments.check` do."""
