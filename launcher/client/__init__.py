"""What runs on the submitting machine."""
