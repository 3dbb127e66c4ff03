"""The embedded simulator's renderer."""
