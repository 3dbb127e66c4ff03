"""Per-frame detection results of a recording, and their report."""
