"""Priors, coordinates and samplers for a formula's posterior."""
