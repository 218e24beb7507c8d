"""What would go wrong later: in a job (`mslaunch check`, and `submit`), and on this machine (`mslaunch doctor`)."""
