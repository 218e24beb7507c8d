"""The nodes of a plan, one module for each operation."""
