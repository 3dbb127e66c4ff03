"""Types, geometry, errors and file output that every layer shares."""
