"""What the commands and notebooks call: preparing data, training, loading and studies."""
