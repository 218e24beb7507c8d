"""File formats. Nothing here knows `Dataset`."""
