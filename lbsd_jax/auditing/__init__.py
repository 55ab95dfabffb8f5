"""Gathers outside models' answers, from files or from a callable, into `Outcomes`."""
