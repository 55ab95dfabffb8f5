"""Anyone's file of predictions, and how it is matched to the questions."""
