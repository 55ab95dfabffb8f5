"""How answers are judged, and what can be said of the outcome. No JAX."""
