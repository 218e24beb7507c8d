"""One timed run of one loader, for imagenet.py: `python imagenet_loaders.py LOADER FOLDER [WORK [BATCH]]`.

Each peer imports only its own library, so this file runs in that peer's environment.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import harness

BATCH, SIDE = 16, 224
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
CPUS = len(os.sched_getaffinity(0))
STEP_SECONDS = BATCH / 1000  # a training step that would allow 1,000 images a second
SECONDS = 3
LATER_WORKS = ("later", "cached", "cifar")


def labelled_files(folder):
    classes = sorted(Path(folder).iterdir())
    return [(str(file), label) for label, each in enumerate(classes) for file in sorted(each.iterdir())]


def chain(ds, work, tail):
    """One script for both engines, but for `tail`."""
    vision = ds.vision
    crop, flip = vision.RandomCropDecodeResize(SIDE), vision.RandomHorizontalFlip()
    separate, color = [vision.Decode(), vision.RandomResizedCrop(SIDE)], vision.RandomColorAdjust(0.4, 0.4, 0.4)
    head = {
        "evaluation": [vision.Decode(), vision.Resize(256), vision.CenterCrop(SIDE)],
        "color": [crop, flip, color],
        "separate": [*separate, flip],
        "maps": [*separate, flip],
        "color-maps": [*separate, flip, color],
        "cached": [separate[1], flip],
        "cifar": [vision.RandomCrop(32, (4, 4, 4, 4)), flip],
    }
    return [*head.get(work, [crop, flip]), *tail]


def dataset(ds, folder, work, tail, **workers):
    if work == "cifar":
        data = ds.Cifar10Dataset(folder, "train", shuffle=True, **workers)
    else:
        data = ds.ImageFolderDataset(folder, shuffle=True, **workers)
    if work == "cached":
        data = data.map(ds.vision.Decode(), "image", cache=ds.DatasetCache(session_id=1, size=0))
    operations = chain(ds, work, tail)
    for group in [[each] for each in operations] if work.endswith("maps") else [operations]:
        data = data.map(group, "image", **workers)
    return data.batch(128 if work == "cifar" else BATCH)


def iterator(data):
    return data.create_tuple_iterator(output_numpy=True)


def our_dataset(folder, work):
    """With the defaults, and the order of transforms that scripts use."""
    import mslaunch.pipeline as ds

    return dataset(ds, folder, work, [ds.vision.Normalize(MEAN, STD), ds.vision.HWC2CHW()])


def mslaunch(folder, work):
    return iterator(our_dataset(folder, work))


def bridge(folder, work):
    """What MindSpore's device queue reads when a model sinks our dataset."""
    return iterator(our_dataset(folder, work).device_que().children[0])


def mindspore(folder, work):
    """At its best: a worker for each CPU, and HWC2CHW on bytes, before Normalize."""
    import mindspore.dataset as ds

    tail = [ds.vision.HWC2CHW(), ds.vision.Normalize(MEAN, STD, is_hwc=False)]
    return iterator(dataset(ds, folder, work, tail, num_parallel_workers=CPUS))


def pytorch(folder, work):
    """Tensors of bytes for as long as possible, as torchvision advises for speed."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE, antialias=False), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32)]
    transform = v2.Compose([*steps, v2.Normalize(MEAN, STD, inplace=True)])
    data = datasets.ImageFolder(folder, transform, loader=lambda path: io.decode_image(path, "RGB"))
    return torch.utils.data.DataLoader(data, BATCH, shuffle=True, num_workers=CPUS)


def tensorflow(folder, work):
    """It decodes only the box, with the exact inverse DCT like the rest, and is spared the move to channels first."""
    import tensorflow as tf

    def load(path, label):
        data = tf.io.read_file(path)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(data),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.image.decode_and_crop_jpeg(
            data, tf.concat([corner[:2], size[:2]], 0), 3, dct_method="INTEGER_ACCURATE"
        )
        return (tf.image.random_flip_left_right(tf.image.resize(image, (SIDE, SIDE))) - mean) / std, label

    mean, std = (tf.broadcast_to(values, (SIDE, SIDE, 3)) for values in (MEAN, STD))  # faster than three values
    paths, labels = map(list, zip(*labelled_files(folder)))
    data = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
    return data.map(load, tf.data.AUTOTUNE, deterministic=False).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def dali(folder, work):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=CPUS, device_id=None, prefetch_queue_depth=4)
    def pipeline():
        data, label = fn.readers.file(file_root=folder, random_shuffle=True, initial_fill=BATCH)
        image = fn.decoders.image_random_crop(data, random_area=(0.08, 1), random_aspect_ratio=(3 / 4, 4 / 3))
        image = fn.resize(image, size=(SIDE, SIDE), antialias=False)
        return fn.crop_mirror_normalize(image, mean=MEAN, std=STD, mirror=fn.random.coin_flip()), label

    loader = pipeline()
    loader.build()
    return (loader.run() for _ in range(len(labelled_files(folder)) // BATCH))


def hold_the_gil(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def main(loader, folder, work="training"):
    """Times up to SECONDS of the first epoch, or SECONDS of the epochs after it."""
    epoch = globals()[loader](folder, work)
    if work in LATER_WORKS:
        sum(1 for _ in epoch)
        batches = itertools.chain.from_iterable(itertools.repeat(epoch))
    else:
        batches = iter(epoch)
    if work != "cold":  # which must not have downloaded anything ahead
        next(batches)  # the clock starts here, to leave out each loader's start-up
    images, start = 0, time.perf_counter()
    for batch, _ in batches:
        images += len(batch)
        if work == "gil":
            hold_the_gil(STEP_SECONDS)
        if time.perf_counter() - start > SECONDS and work not in ("whole", "cold"):
            break
    harness.report(images, time.perf_counter() - start)


if __name__ == "__main__":
    BATCH = int(sys.argv[4]) if sys.argv[4:] else BATCH
    main(*sys.argv[1:4])
