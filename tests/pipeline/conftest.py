import pytest

from support.rows import class_folders


@pytest.fixture
def folder(tmp_path, photo_files):
    """Sixteen photographs in four class folders."""
    return class_folders(tmp_path / "train", photo_files)


@pytest.fixture(params=["folder", "bucket"])
def photos(request, folder):
    return folder if request.param == "folder" else request.getfixturevalue("bucket").put_folder(folder, "train")


@pytest.fixture(autouse=True)
def four_cpus(monkeypatch):
    """So that asking for workers gives workers on any machine."""
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1, 2, 3}, raising=False)
    monkeypatch.setattr("mslaunch.pipeline.base.cpus._quota", lambda: 4)
