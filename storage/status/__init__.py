"""What a process tells its user and its job."""
