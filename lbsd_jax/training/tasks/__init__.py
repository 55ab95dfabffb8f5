"""Tasks join a data set to its objective and its metric."""
