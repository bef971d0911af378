"""Measures the default method beside Operon. Run it with `python -m simulations.benchmark`."""
