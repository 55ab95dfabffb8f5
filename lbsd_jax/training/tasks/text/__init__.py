"""What the two text tasks share: an encoder's tokeniser, and batches of like lengths."""
