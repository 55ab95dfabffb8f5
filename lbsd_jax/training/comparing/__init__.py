"""`lbsd report`: runs pooled over seeds, compared, and shown on one page. No JAX."""
