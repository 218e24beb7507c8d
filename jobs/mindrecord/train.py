"""Rank 0 converts a folder of photos; then every rank reads its rows of the result straight from the bucket.

The model is a linear classifier in NumPy, so the ranks add up their gradients through files.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import mindspore.dataset as ds
import numpy as np
from mindspore.dataset import vision

from mslaunch import storage

BUCKET = os.environ["BUCKET"].rstrip("/")
RECORDS, SYNC = f"{BUCKET}/photos.mindrecord", f"{BUCKET}/sync/{os.environ['MSLAUNCH_JOB_ID']}"
RANK, RANKS = int(os.environ["RANK_ID"]), int(os.environ["RANK_SIZE"])
CLASSES, SIDE, RATE = 16, 8, 0.05


def convert():
    if RANK == 0 and not storage.exists(f"{RECORDS}/train0"):
        arguments = ["convert", f"{BUCKET}/photos/train", f"{RECORDS}/train", "--shards", "2", "--overwrite"]
        subprocess.run([sys.executable, "-m", "mslaunch", *arguments], check=True)
    storage.barrier(f"{SYNC}/converted")


def own_batches(epochs):
    """Two files serve four ranks, and each gets as many rows."""
    server, ak, sk = (os.environ[f"AWS_{name}"] for name in ("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    files = [f"{RECORDS}/train0", f"{RECORDS}/train1"]
    photos = ds.OBSMindDataset(files, server, ak, sk, SYNC, num_shards=RANKS, shard_id=RANK, shard_equal_rows=True)
    chain = [vision.RandomCropDecodeResize(SIDE, scale=(0.8, 1.0)), vision.Normalize([128] * 3, [64] * 3)]
    return photos.map(chain, "image").batch(4).create_dict_iterator(num_epochs=epochs, output_numpy=True)


def gathered(name, value):
    """Every rank's `value`."""
    with storage.open(f"{SYNC}/{name}-{RANK}.json", "w") as file:
        json.dump(value, file)
    storage.barrier(f"{SYNC}/{name}")
    values = []
    for rank in range(RANKS):
        with storage.open(f"{SYNC}/{name}-{rank}.json") as file:
            values.append(json.load(file))
    return values


def learn(weights, batch):
    features, rows = batch["image"].reshape(len(batch["label"]), -1), np.arange(len(batch["label"]))
    scores = features @ weights
    chances = np.exp(scores - scores.max(1, keepdims=True))
    chances /= chances.sum(1, keepdims=True)
    loss = -np.log(chances[rows, batch["label"]]).mean()
    chances[rows, batch["label"]] -= 1
    return {"gradient": (features.T @ chances / len(rows)).tolist(), "loss": loss, "names": batch["file_name"].tolist()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    epochs = parser.parse_args().epochs

    convert()
    ds.config.set_seed(0)
    batches, weights, metrics = own_batches(epochs), np.zeros((SIDE * SIDE * 3, CLASSES)), []
    for epoch in range(1, epochs + 1):
        results = []
        for step, batch in enumerate(batches):
            results += gathered(f"step-{epoch}-{step}", learn(weights, batch))
            weights -= RATE * np.mean([result["gradient"] for result in results[-RANKS:]], axis=0)
        names, loss = [name for result in results for name in result["names"]], np.mean([r["loss"] for r in results])
        metrics.append({"epoch": epoch, "loss": loss, "rows": len(names), "distinct": len(set(names))})
        if RANK == 0:
            print(f"epoch {epoch}: loss={loss:.3f} on {len(names)} rows")

    if RANK == 0:
        output = Path(os.environ["MSLAUNCH_OUTPUT"])
        np.save(output / "weights.npy", weights)
        (output / "metrics.json").write_text(json.dumps(metrics, indent=1))


if __name__ == "__main__":
    main()
