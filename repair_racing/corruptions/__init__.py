"""Synthetic image corruptions, for racing, training and evaluation."""

from repair_racing.corruptions.registry import (
    CORRUPTION_NAMES,
    CORRUPTIONS,
    CYCLE,
    PAPER_CORRUPTIONS,
    Corruption,
    Weather,
    check_corruption_name,
    corrupt,
)

__all__ = [
    "CORRUPTIONS",
    "CORRUPTION_NAMES",
    "CYCLE",
    "PAPER_CORRUPTIONS",
    "Corruption",
    "Weather",
    "check_corruption_name",
    "corrupt",
]
