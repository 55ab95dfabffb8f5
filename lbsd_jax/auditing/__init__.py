"""Anyone's model: reading its answers, or asking for them. Its verdicts are in `findings.py`."""
