"""A site: the only holder of training rows."""
