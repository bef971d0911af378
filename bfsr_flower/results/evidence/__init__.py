"""How good a model is: the records, their verdict in words, and their tables."""
