"""Metrics of the detector's maps, types, gate and stops."""
