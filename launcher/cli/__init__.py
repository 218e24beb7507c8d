"""The `mslaunch` command. Each command imports what it needs when it runs, so that help and completion are quick."""
