"""Graphs as MindSpore 2.0 has them. Every process holds the whole graph, in NumPy arrays."""
