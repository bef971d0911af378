"""One reader for each kind of file, which is known by its content and not by its name."""
