"""Other formats to MindRecord."""
