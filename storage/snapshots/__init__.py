"""One listing of a dataset."""
