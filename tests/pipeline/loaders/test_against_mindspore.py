"""Every usage and task of every loader gives what MindSpore gives."""

import numpy as np
import pytest

import mslaunch.pipeline as ds
from loaders.cases import CASES, rows_of
from mslaunch.backports import strict_zip

# MindSpore's number in each part for our dog, person and aeroplane. The training part has no aeroplane.
VOC_NUMBERS = {"val": [99, 1, 0], "trainval": [1, 2, 0]}
# These are compared in batches, which is many times as fast.
LARGE = [case for case in CASES if case.slow and not case.differs]


def opened(module, case, folder, variant):
    """With one worker, since MindSpore deals rows from as many text files at once as it has workers."""
    ours = {"keep_empty": False} if module is ds and "empty" in case.differs else {}
    dataset = case.open(module, folder, variant, shuffle=False, num_parallel_workers=1, **ours)
    return dataset, dataset.rename("_meta-filename", "filename") if variant.get("extra_metadata") else dataset


def as_mindspore_has_it(case, variant, row):
    """Redoes the faults that docs/reference/differences.md lists, so that all else can be compared."""
    if case.loader == "WIDERFaceDataset" and "bbox" in row:
        row = {**row, "occlusion": row["invalid"], "pose": row["occlusion"], "invalid": row["pose"]}
        return {name: v if len(v) else np.zeros((1, *v.shape[1:]), v.dtype) for name, v in row.items()}
    if case.loader == "CityscapesDataset" and row["task"].dtype == np.uint16:
        return {**row, "task": (row["task"] >> 8).astype(np.uint8)}
    if case.loader == "VOCDataset" and "label" in row and has_more_classes(variant):
        return {**row, "label": np.array(VOC_NUMBERS[variant["usage"]], np.uint32)[row["label"]]}
    return row


def has_more_classes(variant):
    return variant.get("usage") in VOC_NUMBERS and "class_indexing" not in variant


def plain(row, differs):
    return [
        (name, "text" if v.dtype.kind == "U" else v.dtype, v.shape, None if name in differs else contents(v))
        for name, v in row.items()
    ]


def contents(value):
    return value.tolist() if value.dtype.kind == "U" or value.size < 50 else value.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("case", LARGE, ids=str)
def test_tens_of_thousands_of_rows_are_mindspores(ms, miniature, case):
    for variant in case.variants:
        ours, theirs = (case.open(m, miniature(case.miniature), variant, shuffle=False) for m in (ds, ms.dataset))
        rows = 0
        for batch, wanted in strict_zip(rows_of(ours.batch(1000)), rows_of(theirs.batch(1000))):
            is_same = plain(batch, ()) == plain(wanted, ())  # pytest would take minutes to explain a difference
            assert is_same, (variant, rows)
            rows += len(batch["image"])

        assert rows == ours.get_dataset_size() == theirs.get_dataset_size() > 0, variant


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * c.slow) for c in CASES if c not in LARGE], ids=str
)
def test_columns_types_shapes_values_and_sizes_are_mindspores(ms, miniature, case):
    for variant in case.variants:
        (ours, our_rows), (theirs, their_rows) = (
            opened(m, case, miniature(case.miniature), variant) for m in (ds, ms.dataset)
        )
        found = [plain(as_mindspore_has_it(case, variant, row), case.differs) for row in rows_of(our_rows)]
        expected = [plain(row, case.differs) for row in rows_of(their_rows)]
        if "order" in case.differs:
            found, expected = sorted(found, key=repr), sorted(expected, key=repr)

        assert len(found) == len(expected) == ours.get_dataset_size() > 0, variant
        for number, (row, wanted) in enumerate(strict_zip(found, expected)):
            assert row == wanted, (variant, number)
        if "size" not in case.differs:
            assert ours.get_dataset_size() == theirs.get_dataset_size(), variant


@pytest.mark.parametrize("case", [c for c in CASES if not c.slow and "classes" not in c.differs], ids=str)
def test_classes_are_mindspores(ms, miniature, case):
    for variant in case.variants if case.loader == "VOCDataset" else case.variants[:1]:
        if case.loader == "VOCDataset" and has_more_classes(variant):
            continue
        ours, theirs = (case.open(module, miniature(case.miniature), variant) for module in (ds, ms.dataset))
        assert ours.num_classes() == theirs.num_classes()
        if case.loader not in ("CocoDataset", "VOCDataset") or variant["task"] in ("Detection", "Panoptic"):
            assert ours.get_class_indexing() == theirs.get_class_indexing()
