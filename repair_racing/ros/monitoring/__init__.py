"""Observation of a running graph, for `race` and `bench`."""
