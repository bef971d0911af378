"""The first paper's method, and its baseline."""
