"""Evidence from rows that had no part in a search: other sites, folds, and held-out rows."""
