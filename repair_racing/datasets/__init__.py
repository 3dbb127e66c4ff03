"""Sampling and splits, for evaluation and training alike."""
