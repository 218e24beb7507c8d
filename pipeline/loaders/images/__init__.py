"""Published image datasets."""
