"""Tables and figures, from what runs saved about each question. No JAX."""
