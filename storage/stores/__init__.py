"""One request to one kind of store."""
