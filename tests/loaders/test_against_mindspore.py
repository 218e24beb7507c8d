"""Every usage and task of every loader gives what MindSpore gives."""

import pytest

import mslaunch.pipeline as ds
from loaders.cases import CASES, rows_of


def opened(module, case, folder, variant):
    """With one worker, since MindSpore deals rows from as many text files at once as it has workers."""
    dataset = case.open(module, folder, variant, shuffle=False, num_parallel_workers=1)
    return dataset, dataset.rename("_meta-filename", "filename") if variant.get("extra_metadata") else dataset


def plain(row, differs):
    return [
        (name, "text" if v.dtype.kind == "U" else v.dtype, v.shape, None if name in differs else contents(v))
        for name, v in row.items()
    ]


def contents(value):
    return value.tolist() if value.dtype.kind == "U" or value.size < 50 else value.tobytes()


@pytest.mark.parametrize("case", [pytest.param(c, marks=[pytest.mark.slow] * c.slow) for c in CASES], ids=str)
def test_columns_types_shapes_values_and_sizes_are_mindspores(ms, miniature, case):
    for variant in case.variants:
        (ours, our_rows), (theirs, their_rows) = (
            opened(m, case, miniature(case.miniature), variant) for m in (ds, ms.dataset)
        )
        found, expected = ([plain(row, case.differs) for row in rows_of(each)] for each in (our_rows, their_rows))
        if "order" in case.differs:
            found, expected = sorted(found, key=repr), sorted(expected, key=repr)

        assert len(found) == len(expected) == ours.get_dataset_size() > 0, variant
        for number, (row, wanted) in enumerate(zip(found, expected, strict=True)):
            assert row == wanted, (variant, number)
        if "size" not in case.differs:
            assert ours.get_dataset_size() == theirs.get_dataset_size(), variant


@pytest.mark.parametrize("case", [c for c in CASES if not c.slow and "classes" not in c.differs], ids=str)
def test_classes_are_mindspores(ms, miniature, case):
    for variant in case.variants if case.loader == "VOCDataset" else case.variants[:1]:
        ours, theirs = (case.open(module, miniature(case.miniature), variant) for module in (ds, ms.dataset))
        assert ours.num_classes() == theirs.num_classes()
        if case.loader not in ("CocoDataset", "VOCDataset") or variant["task"] in ("Detection", "Panoptic"):
            assert ours.get_class_indexing() == theirs.get_class_indexing()
