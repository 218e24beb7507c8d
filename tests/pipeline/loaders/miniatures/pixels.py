"""Datasets that keep many images in one file."""

import struct

import numpy as np

from loaders.miniatures import lines, mat, noise, picture, rng_for


def idx(name, array):
    kind = 0x08 if array.dtype == np.uint8 else 0x0C
    return name, struct.pack(f">HBB{array.ndim}I", 0, kind, array.ndim, *array.shape) + array.tobytes()


def idx_pair(prefix, n):
    yield idx(f"{prefix}-images-idx3-ubyte", noise(prefix, n, 28, 28))
    yield idx(f"{prefix}-labels-idx1-ubyte", noise(prefix, n, high=10))


def mnist(n):
    yield from idx_pair("train", n + 1)
    yield from idx_pair("t10k", n)


def emnist(n):
    for name in ("byclass", "bymerge", "balanced", "letters", "digits", "mnist"):
        yield from idx_pair(f"emnist-{name}-train", n + 1)
        yield from idx_pair(f"emnist-{name}-test", n)
        yield lines(f"emnist-{name}-mapping.txt", ["0 48"])


def qmnist(n, test_rows=None):
    for prefix, rows in (("qmnist-train", n + 1), ("qmnist-test", test_rows or n), ("xnist", n + 2)):
        yield idx(f"{prefix}-images-idx3-ubyte", noise(prefix, rows, 28, 28))
        labels = rng_for(prefix).integers([10, 8, 4000, 150, 58, 400_000, 1, 1], size=(rows, 8))
        yield idx(f"{prefix}-labels-idx2-int", labels.astype(">i4"))


def full_qmnist(n):
    return qmnist(n, test_rows=60_000)


def cifar_file(name, n, *classes):
    labels = [noise(f"{name}{high}", n, 1, high=high) for high in classes]
    return name, np.hstack([*labels, noise(name, n, 3072)]).tobytes()


def cifar10(n):
    yield from (cifar_file(f"{name}.bin", n, 10) for name in ("data_batch_1", "data_batch_2", "test_batch"))
    yield lines("batches.meta.txt", ["airplane", "automobile"])


def cifar100(n):
    yield cifar_file("train.bin", 5 * n, 20, 100)
    yield cifar_file("test.bin", n, 20, 100)
    yield lines("fine_label_names.txt", ["apple", "aquarium_fish"])


def full_cifar10(n):
    return cifar10(10_000)


def full_cifar100(n):
    return cifar100(10_000)


def stl10(n):
    for part, rows in (("train", n + 1), ("test", n), ("unlabeled", n + 2)):
        yield f"{part}_X.bin", noise(part, rows, 3, 96, 96).tobytes()
        if part != "unlabeled":
            yield f"{part}_y.bin", (noise(part, rows, high=10) + 1).tobytes()
    yield lines("class_names.txt", ["airplane", "bird"])


def svhn(n):
    """The digit 0 has the label 10."""
    for part in ("train", "test", "extra"):
        labels = noise(part, n, 1, high=10) + 1
        labels[0] = 10
        yield mat(f"{part}_32x32.mat", X=noise(part, 32, 32, 3, n), y=labels)


def semeion(n):
    def row(number):
        pixels = "".join(f"{pixel}.0000 " for pixel in noise(str(number), 256, high=2))
        return pixels + "".join(f"{int(digit == number * 3 % 10)} " for digit in range(10))

    yield lines("semeion.data", map(row, range(n)), end="\r\n")
    yield lines("semeion.names", ["Semeion Handwritten Digit"])


def usps(n):
    def row(name, number):
        pixels = rng_for(f"{name}{number}").uniform(-1.3, 1.3, 256).clip(-1, 1)
        return f"{number * 3 % 10 + 1} " + "".join(f"{at}:{pixel:g} " for at, pixel in enumerate(pixels, 1))

    for name in ("usps", "usps.t"):
        yield lines(name, (row(name, number) for number in range(n)))


def photo_tour(n, name="liberty"):
    """The last sheet is not full."""
    patches = 256 + n
    for sheet in range(-(-patches // 256)):
        yield picture(f"{name}/patches{sheet:04}.bmp", "L", (1024, 1024))
    yield lines(f"{name}/info.txt", (f"{patch // 3} 0" for patch in range(patches)))
    pairs = [(patches - 1 - row, patches - 2 - row if row % 2 else row) for row in range(n)]
    yield lines(f"{name}/m50_100000_100000_0.txt", (f"{a} {a // 3} 0 {b} {b // 3} 0 0" for a, b in pairs))
