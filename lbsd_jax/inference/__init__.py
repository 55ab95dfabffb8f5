"""Using a trained model: asking it, exporting it, and its demo."""
