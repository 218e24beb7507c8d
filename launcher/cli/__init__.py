"""The `mslaunch` command."""
