"""Training of the blindness detector."""
