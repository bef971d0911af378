"""Formulas as immutable trees: their canonical form, values, ranges, parsing and printing."""
