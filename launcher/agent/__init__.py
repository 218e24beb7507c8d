"""The node agent: the same program on every node of every back end."""
