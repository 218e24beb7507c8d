"""One object or listing, retried and verified."""
