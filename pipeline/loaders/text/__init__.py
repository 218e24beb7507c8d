"""Published text datasets."""
