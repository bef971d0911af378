"""Experiments and benchmarks. They are run from a checkout and are not installed."""
