"""Driving in a simulator under corruption."""
