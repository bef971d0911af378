"""The search over formulas: one evolutionary loop, and the methods that run on it."""
