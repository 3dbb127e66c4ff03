"""Training of the repair generators."""
