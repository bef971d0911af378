"""Tables: reading files, the schema that sites share, datasets and partitions."""
