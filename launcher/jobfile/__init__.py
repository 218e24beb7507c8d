"""Reading and writing `job.yaml`."""
