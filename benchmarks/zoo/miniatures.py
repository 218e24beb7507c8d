"""Made-up data in the layouts that the zoo's models read. A miniature yields (file name, contents)."""

from __future__ import annotations

import io
import json
import pickle
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from loaders.miniatures import lines, noise, picture, rng_for
from loaders.miniatures.pixels import cifar_file
from loaders.miniatures.sounds import wav
from support.records import example, tfrecord

ROWS = 6
SIZE = (120, 160)
Files = Iterator[tuple[str, Any]]
Column = Callable[[int], Any]  # from a row's number to its value


def pictures(*patterns: str, size: tuple[int, int] = SIZE, count: int = ROWS) -> Files:
    return (picture(pattern.format(row), size=size) for pattern in patterns for row in range(count))


def image_folder() -> Files:
    """Some functions take the folder of classes, and others its parent."""
    return pictures("train/{}/a.jpg", "val/{}/a.jpg")


def cifar10() -> Files:
    """MindSpore insists on 10,000 rows a file. They repeat, so that the first batches hold each of them."""
    for name, rows in (cifar_file(f"{name}.bin", 3, 10) for name in ("data_batch_1", "test_batch")):
        yield name, (rows * 3334)[: 10_000 * 3073]


def coco() -> Files:
    yield from pictures("images/{}.jpg", size=(240, 320))
    yield from pictures("masks/{:012d}.png", size=(240, 320))
    images = [{"id": row, "file_name": f"{row}.jpg", "height": 240, "width": 320} for row in range(ROWS)]
    sides = [(150.0, 160.0), (40.0, 45.0), (9.0, 12.0)]  # one for each of a detector's scales
    objects = [
        {
            "id": number,
            "image_id": number // 3,
            "category_id": 1,
            "iscrowd": 0,
            "bbox": [20.5 + 5 * number, 30.0, *sides[number % 3]],
            "area": 24000.0,
            "segmentation": [[30, 30, 170, 30, 170, 190]],
            "num_keypoints": 17,
            "keypoints": [value for joint in range(17) for value in (40 + 7 * joint, 40 + 8 * joint + number, 2)],
        }
        for number in range(3 * ROWS)
    ]
    categories = [{"id": 1, "name": "person", "supercategory": "person"}]
    yield "objects.json", json.dumps({"images": images, "annotations": objects, "categories": categories})


def integers(*shape: int, kind: type = np.int32, high: int = 100) -> Column:
    return lambda row: rng_for(f"{row}{shape}").integers(high, size=shape).astype(kind)


def floats(*shape: int) -> Column:
    return lambda row: rng_for(f"{row}{shape}").random(shape, np.float32)


def jpeg(size: tuple[int, int] = SIZE) -> Column:
    return lambda row: picture(f"{row}.jpg", size=size)[1]


def boxes(*rest: int) -> Column:
    """Two boxes, each followed by the class and whatever else the model keeps."""
    return lambda row: np.array([[10 + row, 12, 90, 100, *rest], [30, 20 + row, 110, 115, *rest]], np.int32)


def tokens(names: Iterable[str], length: int = 16) -> dict[str, Column]:
    """Every column gets other values, so that a swap shows."""
    return {
        name: lambda row, name=name: rng_for(f"{name}{row}").integers(100, size=length, dtype=np.int64)
        for name in names
    }


def mindrecord(columns: dict[str, Column], *names: str, count: int = ROWS) -> Files:
    """Written by MindSpore, as users' files were."""
    from mindspore.mindrecord import FileWriter

    rows = [{name: column(row) for name, column in columns.items()} for row in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            writer = FileWriter(str(Path(folder, Path(name).name)))
            writer.set_header_size(1 << 14)
            writer.add_schema({column: field_of(value) for column, value in rows[0].items()})
            writer.write_raw_data(rows)
            writer.commit()
            yield from ((file, Path(folder, Path(file).name).read_bytes()) for file in (name, f"{name}.db"))


def field_of(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"type": value.dtype.name, "shape": [-1, *value.shape[1:]]}
    return {"type": {bytes: "bytes", int: "int32"}[type(value)]}


def tfrecords(columns: dict[str, Column], *names: str) -> Files:
    rows = [{name: column(row).tolist() for name, column in columns.items()} for row in range(ROWS)]
    return ((name, tfrecord(example(**row) for row in rows)) for name in names)


def npy(name: str, array: np.ndarray) -> tuple[str, bytes]:
    file = io.BytesIO()
    np.save(file, array)
    return name, file.getvalue()


def words_in_pictures() -> Files:
    yield from pictures("{}.jpg", size=(31, 90))
    yield lines("lexicon.txt", ["cat", "horse", "ox"])
    for part in ("train", "test"):
        yield lines(f"annotation_{part}.txt", [f"{row}.jpg {row % 3}" for row in range(ROWS)])


def icdar() -> Files:
    yield from pictures("{}.jpg", size=(360, 640))
    for row in range(ROWS):
        yield lines(f"gt_{row}.txt", [f"{100 + row},100,300,100,300,160,100,160,word", "9,9,60,9,60,40,9,40,###"])


def div2k() -> Files:
    yield from pictures("DIV2K_train_HR/{:04d}.png", size=(128, 128))
    yield from pictures("DIV2K_train_LR_bicubic/X4/{:04d}x4.png", size=(32, 32))


def wider_face() -> Files:
    yield from pictures("images/{}.jpg")
    yield lines(
        "label.txt", [f"# {row}.jpg\n40 30 60 {50 + row}" + " 55.0 45.0 0.0" * 5 + " 0.9" for row in range(ROWS)]
    )


def cell_stacks() -> Files:
    for name in ("train-volume.tif", "train-labels.tif"):
        first, *others = map(Image.fromarray, noise(name, 10, 64, 64))
        file = io.BytesIO()
        first.save(file, "TIFF", save_all=True, append_images=others)
        yield name, file.getvalue()


def triples() -> Files:
    yield lines("entities.dict", [f"{row}\te{row}" for row in range(50)])
    yield lines("relations.dict", ["0\tnear"])
    for part in ("train", "valid", "test"):
        yield lines(f"{part}.txt", [f"e{row}\tnear\te{row + 7}" for row in range(ROWS)])


def corrections() -> Files:
    yield lines("vocab.txt", ["[PAD]", "[UNK]", *"今天气很好号"])
    rows = [{"original_text": "今天" * row + "很号", "correct_text": "今天" * row + "很好"} for row in range(ROWS)]
    yield "rows.json", json.dumps([{**row, "wrong_ids": [len(row["correct_text"]) - 1]} for row in rows])


def utterances() -> dict[str, Any]:
    return {
        str(row): {
            "input": [{"feat": f"../data/{row}.features", "shape": [20 + row, 80]}],
            "output": [{"tokenid": f"5 {6 + row} 7", "shape": [8, 20]}],
        }
        for row in range(ROWS)
    }


def speech_features() -> Files:
    yield lines("characters.txt", ["<unk> 0", "<sos> 1", "<eos> 2"])
    yield from ((f"{row}.features", pickle.dumps(floats(20 + row, 80)(row))) for row in range(ROWS))
    yield "utterances.json", json.dumps(utterances())


def transcribed_speech() -> Files:
    for row in range(ROWS):
        yield wav(f"{row}.wav", count=4000 + 300 * row)
        yield f"{row}.txt", "AB " * (row + 1)
    yield lines("manifest.csv", [f"../data/{row}.wav,../data/{row}.txt" for row in range(ROWS)])


def keywords() -> Files:
    yield npy("training_data.npy", floats(ROWS, 49, 20)(0))
    yield npy("training_label.npy", np.arange(ROWS))


def vocoder_frames() -> Files:
    yield "speech.u8", noise("speech", (ROWS + 1) * 4 * 2400).tobytes()
    yield "features.f32", floats((ROWS + 1) * 15, 36)(0).tobytes()


def speakers() -> Files:
    """The model fixes a row at 192 utterances."""
    length = 192 * 301 * 80
    yield npy("0.npy", integers(length + 2, kind=np.uint8)(0))
    yield npy("0_label.npy", np.arange(194))
    for name, size in (("sample", length), ("label", 192)):
        yield f"ind_{name}.p", pickle.dumps({f"u{row}": (0, row, size) for row in range(3)})


def spoken_sentences() -> Files:
    import h5py

    file = io.BytesIO()
    with h5py.File(file, "w") as sentences:
        for row in range(ROWS):
            sentences[f"{row}_mel"] = floats(80, 30 + row)(row)
            sentences[f"{row}_text"] = integers(5 + row)(row)
    yield "sentences.hdf5", file.getvalue()


def kaldi_features() -> Files:
    yield lines("characters.txt", ["<unk> 0", "<sos> 1", "<eos> 2"])
    for row in range(ROWS):
        header = b"\0BFM " + struct.pack("<bibi", 4, 20 + row, 4, 80)
        yield f"{row}.features", header + floats(20 + row, 80)(row).tobytes()
    yield "utterances.json", json.dumps({"utts": utterances()})


def depth_maps() -> Files:
    yield from pictures("room/{}.jpg", size=(480, 640), count=4)
    yield from (picture(f"room/{row}.png", "L", (480, 640)) for row in range(4))


def ratings() -> Files:
    """The model insists on the numbers of users and films of MovieLens 1M, and on 20 ratings from each user."""
    rows = (f"{number // 20},{number % 3706},5,{number}" for number in range(6040 * 20))
    yield lines("ml-1m/ratings.csv", ["user_id,item_id,rating,timestamp", *rows])
