"""A study across real sites: folders, keys, Flower's SuperLink and the sites' nodes."""
