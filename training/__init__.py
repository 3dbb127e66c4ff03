"""Networks, losses, one loop a method, and export: the only code that imports torch."""
