"""The steering paper's benchmark and sensitivity analysis."""
