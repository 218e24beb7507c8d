"""The table in docs/reference/transforms.md is made from the cases. With UPDATE_DOCS=1 this test rewrites it."""

from enum import EnumMeta

from mslaunch.pipeline import transforms, utils, vision
from support.docs_tables import assert_coverage_is_current
from support.transform_cases import DISTRIBUTIONS, OUTCOMES, VALUES

# Compared in test_files.py.
FILES = {
    "Equal results on files": "encode_jpeg encode_png get_image_num_channels get_image_size imshow_det_bbox read_file "
    "read_image read_video_timestamps LineReader VideoDecoder",
    "Frames within 3: the two FFmpeg builds convert YUV differently": "DecodeVideo read_video",
    "Signature only; tested without MindSpore": "not_random Plugin write_file write_jpeg write_png",
    "A base class for your own transforms; tested without MindSpore": "PyTensorOperation",
}


def coverage():
    rows = {}
    for case in sorted(VALUES, key=lambda case: case.tolerance):
        check = f"Within {case.tolerance:g} in some cases: {case.reason}" if case.tolerance else "Equal values"
        rows.setdefault(check, set()).add(case.op.name)
    rows["The same distribution"] = {case.op.name for case in DISTRIBUTIONS}
    rows["The same outcomes, pixel for pixel, and frequencies, but for translations"] = {c.op.name for c in OUTCOMES}
    return rows | {check: set(names.split()) for check, names in FILES.items()}


def test_every_public_name_is_covered():
    modules = vision, transforms, utils
    public = {name for each in modules for name in each.__all__ if not isinstance(getattr(each, name), EnumMeta)}
    assert set().union(*coverage().values()) == public


def test_the_docs_table_is_up_to_date():
    assert_coverage_is_current("transforms.md", coverage())
