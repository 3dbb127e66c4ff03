"""Parameter files and viewer layouts."""
