import numpy as np


def numbers(table, names):
    """One row for each named column."""
    return np.array([table.read_numbers(name) for name in names])
