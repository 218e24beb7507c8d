"""`copy`, and the commands `cp` and `sync`."""
