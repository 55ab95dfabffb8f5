"""Questions, predictions, features and their stores, and prepared data sets."""
