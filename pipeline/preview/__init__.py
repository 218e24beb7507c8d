"""Datasets shown to people: as a line of text, as a table in a notebook, and as a contact sheet."""
