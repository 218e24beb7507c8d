"""A snapshot as a read-only file system, filled on demand."""
