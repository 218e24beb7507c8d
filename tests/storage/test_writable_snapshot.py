"""The pipeline's view of a dataset under an overlay: the bucket for what is unchanged, and the disk for the rest."""

import os
import pickle

from mslaunch.storage.base.spans import Span, Version
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.snapshots.writable import Layer, WritableMount, untouched_time


def test_only_the_files_that_the_job_wrote_are_read_from_disk(tmp_path):
    upper, merged = tmp_path / "upper", tmp_path / "merged"
    for folder in (upper / "a", upper / "b", merged / "a", merged / "b"):
        folder.mkdir(parents=True)
    for name in ("", "a", "b"):
        os.utime(upper / name, ns=(untouched_time(name),) * 2)
    for path in (merged / "a/1", merged / "a/index", upper / "a/index"):
        path.write_text("new")
    source = Snapshot.of("s3://data/set", [("a/1", 3, "e1"), ("a/removed", 3, "e2"), ("b/1", 3, "e3")])

    listed = pickle.loads(pickle.dumps(WritableMount(source, Layer(str(merged), str(upper))).below("")))
    assert listed.spans(range(len(listed))) == [
        Span("s3://data/set/a/1", version=Version(3, "e1")),
        Span(f"{merged}/a/index"),
        Span("s3://data/set/b/1", version=Version(3, "e3")),
    ]
