"""The first stage: the sites agree on how to read their columns, and describe their rows."""
