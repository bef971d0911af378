"""Statistics by which a finished model is judged: its figures, and how sites differ."""
