"""Timing of the models, the pipeline and the execution providers."""
