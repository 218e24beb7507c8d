"""`ds.zip`, which has a module of its own because it hides Python's `zip`."""

from mslaunch.pipeline.datasets.dataset import zip_datasets

zip = zip_datasets
