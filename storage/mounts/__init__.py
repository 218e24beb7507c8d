"""A dataset as a local folder."""
