"""Test harnesses, fake hardware and input factories."""
