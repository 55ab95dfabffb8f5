"""Controls, statistics and `verdicts.py`, for runs, audits and inspections alike. No JAX."""
