"""Small datasets, and reading them out."""

import shutil

import numpy as np

import mslaunch.pipeline as ds
from mslaunch.pipeline import vision

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def numbers(count=10, api=ds, **options):
    if "sampler" not in options:
        options.setdefault("shuffle", False)
    return api.NumpySlicesDataset(np.arange(count), ["n"], **options)


def iterator(dataset, epochs=-1):
    return dataset.create_tuple_iterator(num_epochs=epochs, output_numpy=True)


def rows(dataset):
    return list(iterator(dataset, 1))


def firsts(source):
    """The first column of a dataset, or of an iterator's next epoch, as plain Python."""
    return [row[0].tolist() for row in (rows(source) if hasattr(source, "batch") else source)]


def class_folders(folder, photo_files, classes=("cats", "dogs", "fish", "newts")):
    for number, photo in enumerate(photo_files):
        (folder / classes[number % len(classes)]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder / classes[number % len(classes)])
    return str(folder)


def training_chain(size=32):
    return [
        vision.RandomCropDecodeResize(size),
        vision.RandomHorizontalFlip(),
        vision.Normalize(MEAN, STD),
        vision.HWC2CHW(),
    ]


def augmented(folder, workers=None, batch=3, **options):
    return (
        ds.ImageFolderDataset(folder, **options)
        .map(training_chain(), "image", num_parallel_workers=workers)
        .batch(batch)
    )
