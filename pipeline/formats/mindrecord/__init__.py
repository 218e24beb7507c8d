"""Reading and writing MindRecord."""
