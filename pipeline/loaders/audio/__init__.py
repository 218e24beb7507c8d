"""Published audio datasets."""
