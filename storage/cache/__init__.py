"""The node's cache."""
