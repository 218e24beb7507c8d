"""Boxes listed in text files: KITTI and WIDER FACE."""

from collections.abc import Iterator

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.annotations import damaged, parse_lines
from mslaunch.pipeline.formats.dataset_folder import Folder, folder_by_folder
from mslaunch.pipeline.loaders.base_classes import ImageParts
from mslaunch.pipeline.loaders.column_source import Files, Groups, gather

KITTI_FIELDS = {"truncated": 1, "occluded": 1, "alpha": 1, "bbox": 4, "dimensions": 3, "location": 3, "rotation_y": 1}
KITTI_NUMBERS = sum(KITTI_FIELDS.values())
# MindSpore's columns, each with the place of its number in a face's line.
WIDER_FIELDS = {"blur": 4, "expression": 5, "illumination": 6, "occlusion": 8, "pose": 9, "invalid": 7}
WIDER_PARTS = {"all": ("train", "val"), "train": ("train",), "valid": ("val",), "test": ()}


def _kitti_object(line: str) -> tuple[str, list[float]]:
    kind, *numbers = line.split()
    if len(numbers) - KITTI_NUMBERS not in (0, 1):  # a detector's output adds a score
        raise ValueError
    return kind, list(map(float, numbers[:KITTI_NUMBERS]))


class KITTIDataset(ImageParts):
    """Streets: `image`, and in the training part each object's `label`, box and pose."""

    _usages = ("train", "test")

    def _open(self, folder: Folder, usage: str) -> Source:
        below = f"data_object_image_2/{usage}ing/image_2"
        names = folder.walk(below, "*.png")
        images = Files(folder, below, names)
        if usage == "test":
            return gather({"image": images})
        files = Files(folder, "data_object_label_2/training/label_2", (f"{n.rpartition('.')[0]}.txt" for n in names))
        expected = "a class and 14 numbers"
        rows = [list(parse_lines(url, lines, expected, _kitti_object)) for url, lines in files.read_lines()]
        counts, objects = list(map(len, rows)), [each for row in rows for each in row]
        labels = np.unique([kind for kind, _ in objects], return_inverse=True)[1].astype(np.uint32)
        numbers = np.array([numbers for _, numbers in objects], np.float32).reshape(-1, KITTI_NUMBERS)
        fields = dict(strict_zip(KITTI_FIELDS, np.hsplit(numbers, np.cumsum([*KITTI_FIELDS.values()])[:-1])))
        fields["occluded"] = fields["occluded"].astype(np.int32).view(np.uint32)  # DontCare has -1
        columns = {name: Groups(values, counts) for name, values in {"label": labels[:, None], **fields}.items()}
        return gather({"image": images, **columns})


def _faces(folder: Folder, part: str) -> Iterator[tuple[str, list[list[int]]]]:
    """Each image has a line with its name, one with a count, and one for each face, or of zeros if there is none."""
    name = f"wider_face_split/wider_face_{part}_bbx_gt.txt"
    lines = ((number, line.strip()) for number, line in folder.lines(name) if not line.isspace())
    for number, image in lines:
        line = image
        try:
            number, line = next(lines)
            faces = []
            for _ in range(int(line) or 1):
                number, line = next(lines)
                face = list(map(int, line.split()))
                faces.append(face)
                if len(face) != 4 + len(WIDER_FIELDS) or max(map(abs, face)) >= 2**31:
                    raise ValueError
        except (ValueError, StopIteration) as error:
            found = repr(line) if isinstance(error, ValueError) else "the end of the file"
            expected = f"a count, then ten numbers a face for {image}"
            raise damaged(f"{folder.path(name)}, line {number}", expected, found) from None
        yield f"WIDER_{part}/images/{image}", faces


class WIDERFaceDataset(ImageParts):
    """WIDER FACE: `image` and, except in the test part, each face's `bbox` and six flags such as `blur`."""

    _usages = WIDER_PARTS

    def _open(self, folder: Folder, usage: str) -> Source:
        if usage == "test":
            return gather({"image": Files(folder, "WIDER_test/images", folder.walk("WIDER_test/images", "*/*.jpg"))})
        rows = [row for part in WIDER_PARTS[usage] for row in _faces(folder, part)]
        rows.sort(key=lambda row: folder_by_folder(row[0]))
        images, counts = Files(folder, "", (name for name, _ in rows)), [len(faces) for _, faces in rows]
        numbers = np.array([face for _, faces in rows for face in faces], np.int32)
        is_face = numbers.any(axis=1)  # a line of zeros stands for no face
        faces = np.bincount(np.arange(len(rows)).repeat(counts)[is_face], minlength=len(rows))
        fields = {"bbox": numbers[:, :4], **{name: numbers[:, place] for name, place in WIDER_FIELDS.items()}}
        columns = {name: Groups(values[is_face], faces) for name, values in fields.items()}
        # Fingerprint the numbers as the file lists them, because saved iterator states contain that fingerprint.
        for column, listed in strict_zip(columns.values(), [numbers[:, :4], *numbers[:, 4:].T]):
            column.fingerprint = Groups(listed, counts).fingerprint
        return gather({"image": images, **columns})
