"""The search for a score: its possible items, and whole points for a few of them."""
