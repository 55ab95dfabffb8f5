"""Natural language inference, against a frozen model of one annotation bias."""
