"""A study across real sites: folders, keys, and Flower's own SuperLink and SuperNodes."""
