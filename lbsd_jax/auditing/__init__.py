"""Whether anyone's model sees or guesses, judged from its answers alone. No JAX."""
