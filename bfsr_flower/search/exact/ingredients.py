"""The parts of the default method that can be switched off."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ingredients:
    """Switches for the benchmark, which measures what each part of the method is worth."""

    range_guard: bool = True
    carrier_guard: bool = True
    steps: bool = True
    pruning: bool = True
    snapping: bool = True
    niches: bool = True
    seeding: bool = True
    structure: bool = True
    levels: bool = True
