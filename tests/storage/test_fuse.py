import contextlib
import errno
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mslaunch import storage
from mslaunch.storage.cache import directory
from mslaunch.storage.errors import Refused
from mslaunch.storage.mounts.fuse import session
from support.fuse import is_mounted, needs_fuse
from support.jobs import is_gone
from support.servers import running, wait_until
from support.trees import MIB, noise, read_tree, write_tree

TREE = {"cat/1.jpg": b"one", "cat/2.jpg": b"", "cat.txt": b"notes", "dog/": None, "猫 [1]/a/%20": b"deep", "z": b"z"}


def store(server, tree):
    for key, data in tree.items():
        server.put(f"data/{key}", data or b"")
    return server.url("data")


@contextlib.contextmanager
def command(url, folder, *options):
    words = [sys.executable, "-m", "mslaunch", "mount", url, folder, *options]
    with running(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert " is at " in (line := process.stdout.readline()), line
        yield process


def server_of(pid, folder):
    return next(child for child in psutil.Process(pid).children() if str(folder) in child.cmdline())


def is_stopped(thread_id):
    return psutil.Process(thread_id).status() == psutil.STATUS_STOPPED


@needs_fuse
def test_any_program_reads_a_mount_and_none_writes(obs, photo_files, tmp_path):
    import cv2

    tree = {**TREE, "photo.jpg": photo_files[0].read_bytes()}
    with storage.mount(store(obs, tree)) as mounted:
        folder = mounted.folder
        assert mounted.mode == "fuse"
        listed = subprocess.run(["find", folder, "-type", "f", "-printf", "%P %s\n"], capture_output=True, text=True)
        assert set(listed.stdout.splitlines()) == {f"{key} {len(data)}" for key, data in tree.items() if key != "dog/"}
        assert obs.reads() == [] and not (folder / "nothing").exists()
        assert (cv2.imread(str(folder / "photo.jpg")) == cv2.imread(str(photo_files[0]))).all()
        assert [request.key for request in obs.reads()] == ["data/photo.jpg"]
        # In a process of its own: a page fault holds the GIL, which the fake server in this one needs.
        mapping = "import mmap, os, sys; print(mmap.mmap(os.open(sys.argv[1], 0), 0, prot=mmap.PROT_READ)[:])"
        assert subprocess.check_output([sys.executable, "-c", mapping, folder / "cat.txt"]) == b"b'notes'\n"
        subprocess.run(["cp", "-r", "--no-preserve=mode", folder, tmp_path / "copy"], check=True)
        assert read_tree(tmp_path / "copy") == tree
        for change in (lambda: (folder / "new").touch(), (folder / "z").unlink, lambda: open(folder / "z", "a")):  # noqa: SIM115
            with pytest.raises(OSError) as refusal:
                change()
            assert refusal.value.errno == errno.EROFS
    assert not is_mounted(folder) and not folder.exists()


@needs_fuse
def test_it_reads_ahead_of_a_reader_that_goes_in_order(tls_obs):
    big = noise(30 * MIB)
    with storage.mount(store(tls_obs, {"big": big, **{f"small/{n:02}": b"x" for n in range(60)}})) as mounted:
        for number in range(3):
            (mounted.folder / f"small/{number:02}").read_bytes()
        wait_until(lambda: len(tls_obs.reads()) == 35, "the next 32 files")
        with open(mounted.folder / "big", "rb") as file:
            assert file.read(5 * MIB) == big[: 5 * MIB]
            wait_until(lambda: len(tls_obs.reads()) == 35 + 6, "the next four blocks")
            assert os.pread(file.fileno(), 9, 28 * MIB - 4) == big[28 * MIB - 4 : 28 * MIB + 5]
            assert file.read() == big[5 * MIB :]
        assert len(tls_obs.reads()) == 35 + 8


@needs_fuse
def test_eight_readers_get_through_ten_times_the_cache(obs, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "1MB")
    tree = {"large": noise(3 * MIB), **{f"{n:03}": noise(100_000, n) for n in range(70)}}
    with storage.mount(store(obs, tree), mode="fuse") as mounted, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda key: (mounted.folder / key).read_bytes(), tree)) == list(tree.values())
        assert directory.current().usage().size <= 10**6
    assert len(obs.reads()) == len(tree)


@needs_fuse
def test_a_replaced_object_is_an_error_that_the_log_explains(obs, caplog):
    with storage.mount(store(obs, TREE), mode="fuse") as mounted:
        obs.put("data/cat.txt", b"other")
        obs.put("data/late", b"")
        with pytest.raises(OSError, match="Input/output"):
            (mounted.folder / "cat.txt").read_bytes()
        wait_until(lambda: "cat.txt was replaced" in caplog.text, "the reason")
        assert not (mounted.folder / "late").exists()
        obs.put("data/cat.txt", b"notes")
        assert (mounted.folder / "cat.txt").read_bytes() == b"notes"


@needs_fuse
def test_a_dead_server_leaves_errors_and_never_an_empty_dataset(obs, caplog):
    with storage.mount(store(obs, TREE), mode="fuse") as mounted:
        server = server_of(os.getpid(), mounted.folder)
        server.terminate()  # as a scheduler does, to every process
        assert read_tree(mounted.folder) == TREE
        server.kill()
        wait_until(lambda: not is_mounted(mounted.folder) and not mounted.folder.exists(), "the unmount")
    assert "died" in caplog.text


@needs_fuse
@pytest.mark.parametrize(
    "ending",
    [
        "SIGTERM",
        "kill owner",
        *(
            pytest.param(e, marks=pytest.mark.slow)
            for e in ("SIGINT", "kill server", "kill both", "kill all", "umount")
        ),
    ],
)
def test_the_command_unmounts_however_it_ends(obs, tmp_path, ending):
    folder = tmp_path / "my, data"
    with command(url := store(obs, TREE), folder) as owner, open(folder / "z"):
        assert read_tree(folder) == TREE
        both = [server := server_of(owner.pid, folder), psutil.Process(owner.pid)]
        [fusermount] = server.children()
        victims = {"owner": both[1:], "server": both[:1], "both": both, "all": [fusermount, *both]}
        if ending.startswith("SIG"):
            owner.send_signal(getattr(signal, ending))
        elif ending == "umount":
            subprocess.run(["fusermount3", "-uz", folder], check=True)
        else:
            if ending == "kill both":  # fusermount looks only once, and leaves a mount whose server is still dying.
                fusermount.suspend()
            for verb in (psutil.Process.suspend, psutil.Process.kill):
                list(map(verb, victims[ending.split()[1]]))
            if ending == "kill both":
                wait_until(lambda: is_gone(server.pid), "the server's end")
                fusermount.resume()
        if ending != "kill all":
            wait_until(lambda: not is_mounted(folder), "the unmount")
        if ending != "umount":
            assert owner.wait(60) == (0 if ending.startswith("SIG") else 1 if ending == "kill server" else -9)
    wait_until(lambda: is_gone(server.pid), "the server's end")
    if ending == "kill all":  # nobody was left to unmount, so the next mount does
        with storage.mount(url, folder):
            assert read_tree(folder) == TREE
    assert not is_mounted(folder)


@needs_fuse
def test_a_mount_takes_the_place_of_one_that_dies_while_it_is_asked(obs, tmp_path):
    folder = tmp_path / "view"
    with command(url := store(obs, TREE), folder) as owner:
        assert read_tree(folder) == TREE
        server = server_of(owner.pid, folder)
        victims = [*server.children(), psutil.Process(owner.pid), server]
        for victim in victims:
            victim.suspend()
        wait_until(lambda: all(is_stopped(thread.id) for thread in server.threads()), "the server to stop")
        threading.Timer(0.5, lambda: [victim.kill() for victim in victims]).start()
        with storage.mount(url, folder):
            assert read_tree(folder) == TREE
    assert not is_mounted(folder)


@needs_fuse
def test_a_local_folder_is_read_only_in_a_chosen_place(tmp_path):
    with storage.mount(write_tree(tmp_path / "data", TREE), tmp_path / "view"):
        assert read_tree(tmp_path / "view") == TREE
        assert not os.access(tmp_path / "view/z", os.W_OK)
    assert not (tmp_path / "view").exists()


def test_without_fuse_auto_copies_and_says_why_and_fuse_is_refused(obs, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(session, "DEVICE", str(tmp_path / "fuse"))
    caplog.set_level("INFO")
    with storage.mount(url := store(obs, TREE), tmp_path / "view") as mounted:
        assert (mounted.mode, read_tree(tmp_path / "view")) == ("copy", TREE)
    assert "FUSE is not available (there is no" in caplog.text
    with pytest.raises(OSError, match="mode: auto"), storage.mount(url, mode="fuse"):
        pass


def test_a_killed_copy_needs_no_cleaning_up(obs, tmp_path):
    with command(url := store(obs, TREE), tmp_path / "view", "--mode", "copy"):
        pass
    with storage.mount(url, tmp_path / "view", mode="copy"):
        assert read_tree(tmp_path / "view") == TREE


def test_a_mount_hides_nothing(obs, tmp_path):
    with pytest.raises(Refused, match="not an empty"), storage.mount(store(obs, TREE), write_tree(tmp_path, TREE)):
        pass
    obs.put("data/cat", b"a file too")
    with pytest.raises(Refused, match="both a file and a folder"), storage.mount(obs.url("data")):
        pass
