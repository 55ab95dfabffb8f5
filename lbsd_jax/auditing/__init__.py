"""Anyone's model: reading its answers, or asking for them."""
