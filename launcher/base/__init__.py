"""Paths, processes and the code archive."""
