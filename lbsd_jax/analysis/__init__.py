"""Controls, statistics and verdicts, for runs, audits and inspections alike. No JAX."""
