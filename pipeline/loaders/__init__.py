"""One `Dataset` class for each format or published dataset."""
