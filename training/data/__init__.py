"""Training frames, their splits and their corrupted pairs."""
