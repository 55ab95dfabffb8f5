"""Methods: one file for each family, and a table of them in `registry`."""
