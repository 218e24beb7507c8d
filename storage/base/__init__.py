"""URLs, settings, locks, the event loop and checksums."""
