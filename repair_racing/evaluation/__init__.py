"""Closed loop, open loop, benchmarks, and their reports."""
