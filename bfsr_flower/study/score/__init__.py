"""A score of whole points, learnt from a fitted model and the sites' rows."""
