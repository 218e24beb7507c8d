"""A folder that answers to its name without a slash is still a folder, for every verb."""

import fsspec
import pytest

from mslaunch import storage
from mslaunch.storage import mox
from mslaunch.storage.errors import IsFolder
from mslaunch.storage.snapshots.take import snapshot
from support.obs import Refusal
from support.trees import read_tree, write_tree

# "cat.txt" sorts between the marker "cat" and the keys below it.
TREE = {"cat/1.jpg": b"one", "cat/deep/2.jpg": b"two", "cat.txt": b"text", "dog/": None, "empty": b""}
FILES = sorted(key for key, data in TREE.items() if data is not None)


@pytest.fixture(params=["parallel file system", "markers", "markers in small pages"])
def url(request, obs):
    for key, data in TREE.items():
        obs.put(f"set/{key}", data or b"")
    obs.folders_answer = request.param == "parallel file system"
    for folder in ("set", "set/cat", "set/cat/deep", "set/dog"):
        obs.put(f"{folder}/" if obs.folders_answer else folder, b"")
    if "pages" in request.param:
        obs.page_size = 2
    return obs.url("set")


@pytest.mark.parametrize("copy", [storage.copy, mox.file.copy_parallel, mox.file.rename])
def test_it_is_copied(url, obs, tmp_path, copy):
    copy(url, obs.url("second"))
    copy(obs.url("second") if copy is mox.file.rename else url, tmp_path / "out")
    assert read_tree(tmp_path / "out") == TREE
    if copy is mox.file.rename:
        assert obs.keys() == []
    else:
        assert sorted(key for key in obs.objects if key.startswith("second")) == [
            f"second/{key}" for key in sorted(TREE)
        ]


def test_it_is_listed(url):
    assert [entry.key for entry in storage.ls(url)] == ["cat.txt", "cat/", "dog/", "empty"]
    assert [entry.key for entry in storage.ls(url, recursive=True)] == sorted(TREE)
    assert (list(snapshot(url).keys), snapshot(url).folders) == (FILES, ["cat", "cat/deep", "dog"])
    assert storage.exists(url) and mox.file.stat(url).is_directory and not mox.file.stat(f"{url}/empty").is_directory
    assert next(mox.file.walk(url))[1:] == (["cat", "dog"], ["cat.txt", "empty"])
    mox.file.make_dirs(f"{url}/cat")
    with pytest.raises(IsFolder):
        storage.open(url)
    with pytest.raises(IsFolder, match="copy_parallel"):
        mox.file.copy(url, f"{url}2")


def test_fsspec_sees_it(url, tmp_path):
    system = fsspec.filesystem("obs")
    assert system.info(url)["type"] == "directory" and not system.isfile(f"{url}/cat")
    assert system.find(url) == [f"data/set/{key}" for key in FILES]
    system.get(url, str(tmp_path / "out"), recursive=True)
    assert read_tree(tmp_path / "out") == TREE


@pytest.mark.parametrize("mode", ["copy", "auto"])
def test_it_is_mounted(url, mode):
    with storage.mount(url, mode=mode) as mounted:
        assert read_tree(mounted.folder) == TREE


def test_a_pipeline_takes_no_marker_for_a_row(url):
    import mslaunch.pipeline as ds

    rows = ds.ImageFolderDataset(f"{url}/cat").create_tuple_iterator(num_epochs=1, output_numpy=True)
    assert [image.tobytes() for image, _ in rows] == [b"two"]
    lines = ds.TextFileDataset(f"{url}/cat*", shuffle=False).create_tuple_iterator(num_epochs=1, output_numpy=True)
    assert [str(line) for (line,) in lines] == ["text"]


def test_it_is_synced_into(url, obs, tmp_path):
    tree = {"cat/1.jpg": b"one", "cat/3.jpg": b"three"}
    report = storage.copy(write_tree(tmp_path, tree), url, delete=True)
    assert [file.key for file in report.copied] == ["cat/3.jpg"]
    assert [entry.key for entry in storage.ls(url, recursive=True)] == sorted(tree)


@pytest.mark.parametrize("slash", ["", "/"])
def test_it_is_removed_whole_and_only_when_asked(url, obs, slash):
    before = obs.keys()
    mox.file.remove(url + slash)
    with pytest.raises(IsFolder):
        storage.remove(url + slash)
    storage.remove(url + slash, recursive=True, dry_run=True)
    assert obs.keys() == before
    storage.remove(f"{url}/dog{slash}")
    assert not storage.exists(f"{url}/dog")
    storage.remove(url + slash, recursive=True)
    assert obs.keys() == []


def test_a_file_with_data_outlives_the_folder_of_its_name(obs):
    obs.put("a", b"data")
    obs.put("a/b", b"")
    storage.remove(obs.url("a/"), recursive=True)
    assert obs.keys() == ["a"]


def test_an_empty_file_is_read_with_keys_that_may_not_list(obs):
    obs.put("empty", b"")

    def refuse_listings(request):
        if "prefix" in request.query:
            raise Refusal(403, "AccessDenied")

    obs.before = refuse_listings
    with storage.open(obs.url("empty")) as file:
        assert file.read() == ""


def test_mirroring_keeps_the_copy_of_what_a_broken_link_led_to(obs, tmp_path):
    for key in ("set/disk/only-copy", "set/stale"):
        obs.put(key, b"data")
    (write_tree(tmp_path, {"new": b"1"}) / "disk").symlink_to(tmp_path / "unmounted")
    assert storage.copy(tmp_path, obs.url("set"), delete=True).deleted == ["stale"]
    assert obs.keys() == ["set/disk/only-copy", "set/new"]
