"""Steering deviation and image quality on recordings."""
