"""What a study leaves behind: the fitted model and its files."""
