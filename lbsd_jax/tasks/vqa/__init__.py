"""Visual question answering: its files, vocabulary, batches, metric and controls."""
