"""OpenI's ImageNet chain feeding a linear classifier in NumPy. It needs neither MindSpore nor an accelerator."""

import argparse
import json
import os
from pathlib import Path

import mindspore as ms
import mindspore.dataset as ds
import numpy as np
from mindspore.dataset import vision

# The variables hold these very paths, except on machines where a job cannot have its own /cache.
DATA = Path(os.environ.get("MSLAUNCH_DATASET", "/cache/sfs/data/imagenet"))
OUTPUT = Path(os.environ.get("MSLAUNCH_OUTPUT", "/cache/output"))
MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]
FEATURES = 10
FEWEST_ROWS_PER_EPOCH = 128


def augmented(photos, batch_size):
    chain = [
        vision.RandomCropDecodeResize(224, scale=(0.08, 1.0), ratio=(0.75, 1.333)),
        vision.RandomHorizontalFlip(0.5),
        vision.Normalize(MEAN, STD),
        vision.HWC2CHW(),
    ]
    passes = -(-FEWEST_ROWS_PER_EPOCH // photos.get_dataset_size())
    return photos.map(chain, input_columns="image").repeat(passes).batch(batch_size, drop_remainder=True)


def describe(images):
    """Each channel's brightness, contrast and fine detail, and a constant."""
    coarse = images[:, :, ::4, ::4]
    detail = np.abs(np.diff(coarse, axis=3))
    parts = [coarse.mean((2, 3)), coarse.std((2, 3)), 4 * detail.mean((2, 3)), np.ones((len(images), 1))]
    return np.concatenate(parts, axis=1)


def step(weights, features, labels, rate):
    """One step of gradient descent on the cross-entropy, in place. Returns the loss and the accuracy."""
    scores = features @ weights
    chances = np.exp(scores - scores.max(1, keepdims=True))
    chances /= chances.sum(1, keepdims=True)
    rows = np.arange(len(labels))
    loss, accuracy = -np.log(chances[rows, labels]).mean(), (scores.argmax(1) == labels).mean()
    chances[rows, labels] -= 1
    weights -= rate * features.T @ chances / len(labels)
    return loss, accuracy


def save(weights, metrics, position):
    """Everything that resuming needs is in one file, which a rename puts in place whole."""
    with open(OUTPUT / "checkpoint.tmp", "wb") as file:
        np.savez(file, weights=weights, progress=json.dumps([metrics, position]))
    (OUTPUT / "checkpoint.tmp").replace(OUTPUT / "checkpoint.npz")
    (OUTPUT / "metrics.json").write_text(json.dumps(metrics, indent=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rate", type=float, default=0.3)
    options = parser.parse_args()

    ms.set_seed(0)
    photos = ds.ImageFolderDataset(str(DATA / "train"), shuffle=True)
    batches = augmented(photos, options.batch_size).create_tuple_iterator(num_epochs=options.epochs, output_numpy=True)
    weights, metrics = np.zeros((FEATURES, photos.num_classes())), []
    if (OUTPUT / "checkpoint.npz").exists():
        with np.load(OUTPUT / "checkpoint.npz") as saved:
            weights, (metrics, position) = saved["weights"], json.loads(str(saved["progress"]))
        batches.load_state_dict(position)

    for epoch in range(len(metrics) + 1, options.epochs + 1):
        results = [step(weights, describe(images), labels, options.rate) for images, labels in batches]
        loss, accuracy = np.mean(results, axis=0)
        metrics.append({"epoch": epoch, "loss": float(loss), "accuracy": float(accuracy)})
        print(f"epoch {epoch}: loss={loss:.3f}, accuracy={accuracy:.0%}")
        save(weights, metrics, batches.state_dict())


if __name__ == "__main__":
    main()
