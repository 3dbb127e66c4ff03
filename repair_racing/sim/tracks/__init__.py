"""Track geometry, the shipped layouts and track files."""
