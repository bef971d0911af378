"""The default method: genetic programming over terms, scored from pooled moments."""
