"""LeNet-5 as it is written for ModelArts: copy in with moxing, train with `Model`, copy out after every epoch."""

import argparse
import json
import os

import mindspore as ms
import mindspore.dataset as ds
import moxing as mox
from mindspore import nn
from mindspore.dataset import transforms, vision

SCRATCH = os.environ.get("MSLAUNCH_SCRATCH", "/cache")
DATA, RESULTS = f"{SCRATCH}/data", f"{SCRATCH}/train"


def digits(usage):
    data = ds.MnistDataset(DATA, usage, shuffle=usage == "train")
    data = data.map([vision.Resize(32), vision.Rescale(1 / 255, 0), vision.HWC2CHW()], "image")
    return data.map(transforms.TypeCast(ms.int32), "label").batch(32, drop_remainder=True)


def lenet():
    def convolution(inputs, outputs):
        return [nn.Conv2d(inputs, outputs, 5, pad_mode="valid"), nn.ReLU(), nn.MaxPool2d(2, 2)]

    head = [nn.Flatten(), nn.Dense(400, 120), nn.ReLU(), nn.Dense(120, 84), nn.ReLU(), nn.Dense(84, 10)]
    return nn.SequentialCell([*convolution(1, 6), *convolution(6, 16), *head])


class SaveAndUpload(ms.Callback):
    def __init__(self, network, url):
        self.network, self.url = network, url

    def on_train_epoch_end(self, context):
        progress = context.original_args()
        print(f"epoch {progress.cur_epoch_num}: loss={float(progress.net_outputs):.3f}")
        ms.save_checkpoint(self.network, f"{RESULTS}/lenet-{progress.cur_epoch_num}.ckpt")
        mox.file.copy_parallel(src_url=RESULTS, dst_url=self.url)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_url", required=True)
    parser.add_argument("--train_url", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    mox.file.copy_parallel(src_url=options.data_url, dst_url=DATA)
    mox.file.make_dirs(RESULTS)
    ms.set_seed(0)
    network = lenet()
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    model = ms.Model(network, loss, nn.Adam(network.trainable_params(), 0.002), metrics={"accuracy"})
    model.train(options.epochs, digits("train"), [SaveAndUpload(network, options.train_url)], dataset_sink_mode=True)
    metrics = model.eval(digits("test"))
    print(metrics)
    mox.file.write(f"{options.train_url}/metrics.json", json.dumps(metrics))


if __name__ == "__main__":
    main()
