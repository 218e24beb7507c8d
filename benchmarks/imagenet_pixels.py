"""Whether whole pipelines give MindSpore's values, bit for bit, on every real file: for imagenet.py."""

import sys

import mindspore.dataset as theirs
import numpy as np
from imagenet_loaders import MEAN, SIDE, STD

import mslaunch.pipeline as ours


def centred_box(vision, ratio):
    """No box of this area fits, so both engines take the largest centred one."""
    crop = vision.RandomCropDecodeResize(SIDE, scale=(2, 2), ratio=(ratio, ratio))
    return [crop, vision.RandomHorizontalFlip(1)]


CHAINS = {
    "Training chain, tall box": lambda vision: centred_box(vision, 0.53125),
    "Training chain, wide box": lambda vision: centred_box(vision, 2.03125),
    "Evaluation chain": lambda vision: [vision.Decode(), vision.Resize(256), vision.CenterCrop(SIDE)],
}


def rows(ds, folder, head):
    operations = [*head(ds.vision), ds.vision.Normalize(MEAN, STD), ds.vision.HWC2CHW()]
    data = ds.ImageFolderDataset(folder, shuffle=False).map(operations, "image")
    return data.create_tuple_iterator(num_epochs=1, output_numpy=True)


def main(folder):
    for title, head in CHAINS.items():
        pairs = zip(rows(theirs, folder, head), rows(ours, folder, head))
        equal = [np.array_equal(expected[0], found[0]) and expected[1] == found[1] for expected, found in pairs]
        print(f"{title}: {sum(equal)} of {len(equal)} rows equal MindSpore's")


if __name__ == "__main__":
    main(sys.argv[1])
