"""Sees a law's structure in a smooth sketch of the pooled rows."""
