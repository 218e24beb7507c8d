import glob
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

from mslaunch import storage
from mslaunch.storage import mox
from mslaunch.storage.base import settings
from mslaunch.storage.status import journal
from support.obs import Refusal
from support.trees import read_tree, write_tree

TREE = {"a.txt": b"12345", "cat/1.jpg": b"one", "cat/.hidden": b"", "cat/deep/2.jpg": b"two", "dog/": None}
file = mox.file


@pytest.fixture(params=["disk", "obs"])
def url(request, tmp_path):
    """A folder that holds TREE."""
    root = str(tmp_path / "root") if request.param == "disk" else request.getfixturevalue("obs").url("root")
    file.copy_parallel(src_url=write_tree(tmp_path / "tree", TREE), dst_url=root, threads=0)
    return root


def tree_at(url, tmp_path):
    file.copy_parallel(url, folder := tmp_path / os.urandom(4).hex())
    return read_tree(folder)


def refuse(obs, method, status=403, code="AccessDenied", key=""):
    def before(request):
        if request.method in method and key in request.key:
            raise Refusal(status, code)

    obs.before = before


def test_copy_parallel_merges_and_takes_one_file_a_list_or_nothing(url, tmp_path):
    file.copy_parallel(url, write_tree(tmp_path / "out", {"mine": b"kept", "a.txt": b"old"}), threads=128)
    assert read_tree(tmp_path / "out") == {**TREE, "mine": b"kept"}
    file.copy_parallel(f"{url}/a.txt", tmp_path / "some/one")
    file.copy_parallel(url, tmp_path / "some", file_list=["a.txt", f"{url}/cat/1.jpg"])
    file.copy_parallel(f"{url}/never-written/", tmp_path / "some/empty")
    file.copy_parallel(url, f"{url}/")
    assert read_tree(tmp_path / "some") == {"one": b"12345", "a.txt": b"12345", "cat/1.jpg": b"one", "empty/": None}
    with pytest.raises(FileNotFoundError, match="misspelt"):
        file.copy_parallel(url, tmp_path / "some", file_list=["misspelt"])


def test_copy_parallel_sends_only_what_changed(obs, tmp_path):
    file.copy_parallel(write_tree(tmp_path / "out", TREE), obs.url("out"))
    obs.requests.clear()
    file.copy_parallel(write_tree(tmp_path / "out", {"a.txt": b"54321"}), obs.url("out").replace("obs:", "s3:"))
    assert [request.key for request in obs.requests if request.method == "PUT"] == ["out/a.txt"]


def test_copy_of_a_folder_names_copy_parallel(url, tmp_path):
    with pytest.raises(OSError, match=r"is a folder.*copy_parallel"):
        file.copy(f"{url}/cat", tmp_path / "cat")
    file.copy(f"{url}/a.txt", f"{url}/new/b.txt")
    assert file.read(f"{url}/new/b.txt") == "12345"


def test_looking(url):
    assert [file.exists(f"{url}/{name}") for name in ("a.txt", "cat", "dog/", "ca")] == [True, True, True, False]
    assert [file.is_directory(f"{url}/{name}") for name in ("a.txt", "dog")] == [False, True]
    assert file.list_directory(url) == ["a.txt", "cat", "dog"]
    assert file.list_directory(url, recursive=True, remove_sep=False, skip_file=True) == ["cat/", "cat/deep/", "dog/"]
    assert file.list_directory(url, recursive=True, skip_dir=True) == sorted(TREE.keys() - {"dog/"})
    assert (file.get_size(f"{url}/a.txt"), file.get_size(url, recursive=True)) == (5, 11)
    status = file.stat(f"{url}/a.txt")
    assert (status.length, status.is_directory, file.stat(url).is_directory) == (5, False, True)
    assert status.mtime_nsec > 10**18
    with file.scan_dir(url) as entries:
        assert {entry.path: entry.is_dir() for entry in entries} == {
            f"{url}/{n}": "." not in n for n in ("a.txt", "cat", "dog")
        }
    for call in (file.stat, file.read, file.File, file.list_directory, file.get_size):
        with pytest.raises(file.MoxFileNotExistsException, match="nowhere") as missing:
            call(f"{url}/nowhere")
        assert isinstance(missing.value, FileNotFoundError)


def test_glob_and_walk_agree_with_the_standard_library(obs, tmp_path):
    file.copy_parallel(local := str(write_tree(tmp_path / "t", TREE)), url := obs.url("t"))
    for pattern in ("*", "*/", "*/*.jpg", "cat/.*", "[cd]??/deep", "a.txt", "a.txt/*", "none/*", "**/*.jpg", "**/*"):
        for recursive in (False, True):
            expected = sorted(path.replace(local, url) for path in glob.glob(f"{local}/{pattern}", recursive=recursive))
            assert file.glob(f"{url}/{pattern}", recursive) == expected
    expected = sorted((top.replace(local, url), sorted(inner), sorted(names)) for top, inner, names in os.walk(local))
    assert list(file.walk(url)) == expected
    assert list(file.walk(f"{url}/none")) == [] and file.get_size(url) == 0


def test_making_and_removing(url, tmp_path):
    for _ in range(2):
        file.make_dirs(f"{url}/x/y")
    file.mk_dir(f"{url}/x/z")
    with pytest.raises(OSError, match="make_dirs"):
        file.mk_dir(f"{url}/no/parent")
    file.remove(f"{url}/cat")
    file.remove(f"{url}/a.txt/", recursive=True)
    file.remove(f"{url}/nowhere")
    assert tree_at(url, tmp_path) == {**TREE, "x/y/": None, "x/z/": None}
    for name in ("a.txt", "cat", "x/"):
        file.remove(f"{url}/{name}", recursive=True)
    assert file.list_directory(url) == ["dog"]


def test_rename_moves_files_and_folders_and_never_loses_one(url, tmp_path):
    file.rename(url, f"{url}/")
    file.rename(f"{url}/a.txt", url)
    with pytest.raises(OSError):
        file.rename(f"{url}/cat", f"{url}/cat/inner")
    file.rename(f"{url}/a.txt", f"{url}/b.txt")
    file.rename(f"{url}/b.txt", f"{url}/a.txt")
    file.rename(url, tmp_path / "moved")
    assert read_tree(tmp_path / "moved") == TREE and not file.exists(url)
    file.rename(tmp_path / "moved", url)
    assert tree_at(url, tmp_path) == TREE and not (tmp_path / "moved").exists()


def test_a_failed_rename_keeps_its_source(obs, tmp_path):
    refuse(obs, "PUT", key="2.jpg")
    with pytest.raises(file.MoxFileRespException):
        file.rename(write_tree(tmp_path / "t", TREE), obs.url("t"))
    assert read_tree(tmp_path / "t") == TREE


def test_whole_files(url):
    file.write(name := f"{url}/new/log", "猫")
    file.append(name, b"\xff", binary=True)
    file.append_remote(f"{url}/a.txt", name)
    file.append(f"{url}/fresh", "first")
    assert (file.read(name, binary=True), file.read(f"{url}/fresh")) == ("猫".encode() + b"\xff12345", "first")


@pytest.mark.parametrize("mode", ["r", "rb", "r+", "rb+", "r+b", "w", "wb", "w+", "w+b", "a", "ab", "a+", "ab+"])
def test_file_behaves_as_open_does(obs, tmp_path, mode):
    def exercise(opened):
        text = (lambda words: words.encode()) if "b" in mode else str
        seen = [opened.readable(), opened.writable(), opened.seekable(), opened.tell()]
        steps = [
            ("write", text("x\n")),
            ("seek", 0),
            ("readline",),
            ("read", 2),
            ("seek", 1),
            ("writelines", [text("y")]),
        ]
        for verb, *arguments in [*steps, ("flush",), ("seek", 0), ("tell",), ("readlines",)]:
            try:
                seen.append(getattr(opened, verb)(*arguments))
            except OSError:
                seen.append("refused")
        return seen

    obs.put("f", b"one\ntwo\n")
    (tmp_path / "f").write_bytes(b"one\ntwo\n")
    with file.File(obs.url("f"), mode) as ours, open(tmp_path / "f", mode) as theirs:
        assert exercise(ours) == exercise(theirs)
        size = ours.size()
    assert (obs.get("f"), size) == ((tmp_path / "f").read_bytes(), len(obs.get("f")))
    assert (ours.name, ours.mode, ours.closed) == (obs.url("f"), mode, True)


def test_file_serves_yaml_pandas_numpy_and_logging(obs):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"label": ["猫", "dog"], "count": [1, 2]})
    for b, write, read in (
        ("", lambda out: yaml.safe_dump({"lr": 0.1}, out), lambda back: yaml.safe_load(back) == {"lr": 0.1}),
        ("", lambda out: table.to_csv(out, index=False), lambda back: pandas.read_csv(back).equals(table)),
        ("b", lambda out: table.to_csv(out, index=False), lambda back: pandas.read_csv(back).equals(table)),
        ("b", lambda out: np.save(out, np.arange(3)), lambda back: np.load(back).tolist() == [0, 1, 2]),
        ("b", lambda out: np.savez(out, x=[7]), lambda back: np.load(back)["x"].tolist() == [7]),
        ("", lambda out: np.savetxt(out, [1, 2]), lambda back: np.loadtxt(back).tolist() == [1, 2]),
        ("b", lambda out: pickle.dump(TREE, out), lambda back: pickle.load(back) == TREE),
    ):
        with file.File(obs.url("f"), "w" + b) as out:
            write(out)
        with file.File(obs.url("f"), "r" + b) as back:
            assert read(back)
    with file.File(obs.url("log"), "a") as stream:
        handler = logging.StreamHandler(stream)
        handler.emit(logging.makeLogRecord({"msg": "epoch 1"}))
        assert obs.get("log") == b"epoch 1\n"
        file.append(obs.url("log"), "from elsewhere\n")
        handler.emit(logging.makeLogRecord({"msg": "epoch 2"}))
    assert obs.get("log") == b"epoch 1\nfrom elsewhere\nepoch 2\n"


@pytest.mark.parametrize(("mode", "left"), [("w", b"good"), ("a", b"goodhalf")])
def test_an_exception_keeps_the_old_version_or_what_was_appended(obs, mode, left):
    obs.put("f", b"good")
    with pytest.raises(KeyError), file.File(obs.url("f"), mode) as opened:
        opened.write("half")
        raise KeyError
    assert obs.get("f") == left


def test_the_exceptions(obs, tmp_path, monkeypatch):
    obs.put("t/a", b"a file")
    obs.put("t/a/b", b"")
    with pytest.raises(file.MoxFileNameDuplicateException):
        file.copy_parallel(obs.url("t"), tmp_path / "t")
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0")
    for status, code, kind in ((403, "AccessDenied", PermissionError), (503, "SlowDown", ConnectionError)):
        refuse(obs, "GET HEAD", status, code)
        with pytest.raises(file.MoxFileRespException) as refused:
            file.exists(obs.url("t"))
        assert isinstance(refused.value, kind) and pickle.loads(pickle.dumps(refused.value)).resp.status == status


def test_a_body_that_always_breaks_off_is_a_read_exception(bucket, faults, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0")
    bucket.put("f", bytes(9999))
    faults("--truncate", 1)
    with pytest.raises(file.MoxFileReadException) as broken:
        file.read(bucket.url("f"))
    assert broken.value.resp.status == 200


def test_set_auth_sets_the_connection(s3, monkeypatch):
    monkeypatch.setattr(settings, "_overrides", {})
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    before = dict(os.environ)
    (bucket := s3.new_bucket()).put("f", b"text")
    keys = {"ak": s3.env["AWS_ACCESS_KEY_ID"], "sk": s3.env["AWS_SECRET_ACCESS_KEY"]}
    port = int(s3.endpoint.rpartition(":")[2])
    file.set_auth(**keys, server="127.0.0.1", port=port, is_secure=False, path_style=True, retry=3)
    file.set_auth(is_secure=True)
    assert file.read(bucket.url("f")) == "text"
    worker = multiprocessing.get_context("fork").Process(target=file.write, args=(bucket.url("g"), "forked"))
    worker.start()
    worker.join(60)
    assert bucket.get("g") == b"forked"
    with storage.mount(bucket.url()) as mounted:  # with FUSE, a spawned server does the reading
        assert (mounted.folder / "g").read_text() == "forked"
    assert dict(os.environ) == before


def test_shift_teaches_the_standard_library_urls_and_keeps_local_paths(obs, tmp_path):
    script = """
        import glob, os, pickle, shutil, sys
        from mslaunch.storage import mox
        mox.file.shift("os", "mox")
        mox.file.shift("os", "mox")
        for root in sys.argv[1:]:
            os.makedirs(f"{root}/a/b")
            os.makedirs(f"{root}/a/b", exist_ok=True)
            os.mkdir(f"{root}/c")
            open(f"{root}/a/f", "w").write("text")
            shutil.copyfile(f"{root}/a/f", f"{root}/a/g")
            os.rename(src=f"{root}/a/g", dst=f"{root}/a/h")
            shutil.copytree(f"{root}/a", f"{root}/d")
            os.remove(f"{root}/d/f")
            shutil.rmtree(f"{root}/a")
            seen = [sorted(os.listdir(root)), sorted(entry.name for entry in os.scandir(f"{root}/d"))]
            seen += [glob.glob(f"{root}/*/h"), sorted(os.walk(f"{root}/d")), open(file=f"{root}/d/h").read()]
            seen += [os.stat(f"{root}/d/h").st_size, os.path.getsize(f"{root}/d/h"), os.path.isdir(f"{root}/c")]
            seen += [os.path.exists(f"{root}/a"), os.path.isfile(f"{root}/d/h")]
            seen += [pickle.loads(pickle.dumps(open)) is open]
            for call, name in ((os.mkdir, "c"), (os.remove, "d"), (os.stat, "a"), (open, "a"), (os.listdir, "d/h")):
                try:
                    call(f"{root}/{name}")
                except OSError as error:
                    seen += [next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")]
            print(repr(seen).replace(root, ""))
            left_open = open(f"{root}/unclosed", "w")
            left_open.write("at exit")
    """
    words = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "root", obs.url("root")]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    on_disk, in_bucket = done.stdout.splitlines()
    assert in_bucket == on_disk and obs.get("root/unclosed") == b"at exit"


@pytest.fixture
def failures(tmp_path, monkeypatch):
    (folder := tmp_path / "journal").mkdir()
    monkeypatch.setenv(journal.VARIABLE, str(folder))
    return lambda *stored: [(failure.destination, failure.is_upload) for failure in journal.unresolved(folder, stored)]


UPLOADS = {
    "copy": lambda folder, url: file.copy(folder / "a.txt", f"{url}/a.txt"),
    "copy_parallel": file.copy_parallel,
    "file_list": lambda folder, url: file.copy_parallel(folder, url, ["a.txt"]),
    "rename": file.rename,
    "write": lambda folder, url: file.write(f"{url}/a.txt", "12345"),
    "append": lambda folder, url: file.append(f"{url}/a.txt", "12345"),
}


@pytest.mark.parametrize("upload", UPLOADS)
def test_a_failed_upload_stays_in_the_journal_until_it_is_made_good(obs, tmp_path, failures, upload):
    folder = write_tree(tmp_path / "out", TREE)
    refuse(obs, "PUT", key="a.txt")
    with pytest.raises(OSError):
        UPLOADS[upload](folder, obs.url("out"))
    file.copy_parallel(folder, obs.url("out"), ["cat/1.jpg"])
    assert [is_upload for _, is_upload in failures()] == [True]
    assert failures(obs.url("out/a.txt").replace("obs:", "s3:")) == []
    refuse(obs, "")
    UPLOADS[upload](folder, obs.url("out"))
    assert failures() == []


@pytest.mark.parametrize(("first", "second"), [("copy", "copy_parallel"), ("copy_parallel", "copy"), ("copy", "write")])
def test_another_kind_of_call_makes_an_upload_good(obs, tmp_path, failures, first, second):
    refuse(obs, "PUT", key="a.txt")
    with pytest.raises(OSError):
        UPLOADS[first](folder := write_tree(tmp_path / "out", TREE), obs.url("out"))
    assert failures()
    refuse(obs, "")
    UPLOADS[second](folder, obs.url("out"))
    assert failures() == []


def test_a_failed_download_is_noted_and_a_look_for_a_file_is_not(obs, tmp_path, failures):
    for call in (lambda: file.copy(obs.url("none"), tmp_path / "f"), lambda: file.read(obs.url("none"))):
        with pytest.raises(FileNotFoundError):
            call()
    assert failures() == [(str(tmp_path / "f"), False)]


def test_an_upload_counts_as_failed_until_it_has_ended(obs, tmp_path, failures):
    during = []
    obs.before = lambda request: during.append(failures())
    file.copy(write_tree(tmp_path / "out", TREE) / "a.txt", obs.url("a"))
    assert (during[-1], failures()) == ([(obs.url("a"), True)], [])


def test_appends_at_the_same_instant_are_all_kept(obs):
    lines = [f"{number}\n" for number in range(24)]
    with ThreadPoolExecutor(8) as ranks:
        list(ranks.map(lambda line: file.append(obs.url("log"), line), lines))
    assert sorted(obs.get("log").decode().splitlines(keepends=True)) == sorted(lines)


def test_a_file_that_was_never_closed_is_a_failed_upload(obs, tmp_path, failures):
    script = """
        import os, sys
        from mslaunch import storage
        from mslaunch.storage import mox
        root, local = sys.argv[1:]
        storage.open(root + "dropped", "w").write("lost")
        storage.open(local, "w").write("lost")
        storage.open(root + "again", "w").write("lost")
        mox.file.write(root + "again", "stored")
        storage.open(root + "aborted", "wb").abort()
        flushed, unflushed = mox.file.File(root + "flushed", "w"), mox.file.File(root + "unflushed", "w")
        for opened in (flushed, unflushed):
            opened.write("first")
            opened.flush()
        unflushed.write("lost")
        os._exit(0)  # as a worker of multiprocessing ends
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script), obs.url(), tmp_path / "local"], check=True)
    assert failures() == [(url, True) for url in (str(tmp_path / "local"), obs.url("dropped"), obs.url("unflushed"))]
