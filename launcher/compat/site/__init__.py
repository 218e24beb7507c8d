"""On a job's PYTHONPATH, so it holds nothing but `sitecustomize`."""
