"""A stored model absorbs new rows, after a check for drift."""
