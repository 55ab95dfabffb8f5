"""Visual question answering's examples and batches."""
