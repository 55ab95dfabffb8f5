"""The text tasks' files, tokenisers, bias models and batches."""
