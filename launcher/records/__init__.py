"""A job's record in the store."""
