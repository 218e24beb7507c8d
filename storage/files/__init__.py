"""`open`, `ls`, `exists` and `remove`, and reading byte ranges."""
