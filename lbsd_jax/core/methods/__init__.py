"""A file for each family of methods. `base` has what a method is, and their table."""
