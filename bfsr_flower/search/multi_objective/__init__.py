"""The second paper's method."""
