import os
import shutil
import subprocess

import pytest

from mslaunch.launcher import LaunchError
from mslaunch.launcher.base.code_archive import collect_code, unpack_code


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def packed_files(folder, **options):
    return sorted(name for name in collect_code(folder, 10**6, **options).names if not (folder / name).is_dir())


@pytest.mark.skipif(not shutil.which("git"), reason="needs git, as the oracle")
def test_the_packed_files_are_those_that_git_would_add(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    names = "a.py a.log keep.log top.txt sub/top.txt sub/b.log sub/c.tmp data/x data/keep.log mine 数据.bin d/e/f.ckpt"
    write(tmp_path / "job", dict.fromkeys(names.split(), ""))
    rules = {".gitignore": "*.log\n**/e/*.ckpt\n", ".git/info/exclude": "mine\n", "job/sub/.gitignore": "!b.log\n*.tmp"}
    write(tmp_path, {**rules, "job/.gitignore": "\ufeff!keep.log\r\n/top.txt\r\ndata/\r\n"})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    by_git = subprocess.check_output(command, cwd=tmp_path / "job", text=True).split("\0")[:-1]
    assert packed_files(tmp_path / "job") == sorted(by_git)
    assert "sub/b.log" in by_git and "a.log" not in by_git


def test_environments_caches_and_the_jobs_own_data_are_left_out(tmp_path):
    write(tmp_path, dict.fromkeys(["a.py", "env/pyvenv.cfg", "__pycache__/a.pyc", "photos/a.jpg", "w.ckpt"], ""))
    write(tmp_path, {".gitignore": "*.ckpt", ".mslaunchignore": "!w.ckpt\n.*"})
    assert packed_files(tmp_path, leave_out=[tmp_path / "photos"]) == ["a.py", "w.ckpt"]


def test_a_folder_that_its_repository_ignores_is_still_packed(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/", "scratch/job/a.py": ""})
    assert packed_files(tmp_path / "scratch/job") == ["a.py"]


def test_the_digest_follows_content_and_not_times(tmp_path):
    write(tmp_path, {"a.py": "1"})
    first = collect_code(tmp_path, 10).digest
    os.utime(tmp_path / "a.py", (1, 1))
    assert collect_code(tmp_path, 10).digest == first
    write(tmp_path, {"a.py": "2"})
    assert collect_code(tmp_path, 10).digest != first


def test_a_log_that_grows_during_submission_changes_only_the_archives_name(tmp_path):
    write(tmp_path, {"code/nohup.out": "1"})
    code = collect_code(tmp_path / "code", 10)
    assert code.pack(tmp_path / "code.tar.gz") == code.digest
    write(tmp_path, {"code/nohup.out": "12"})
    assert code.pack(tmp_path / "code.tar.gz") != code.digest


def test_a_dataset_takes_the_place_of_a_packed_folder_without_a_private_view_too(project):
    write(project.root, {"code/data/README": "", "photos/a.jpg": ""})
    keys = {"datasets": [{"url": "../photos", "path": "data"}], "local": {"private_view": False}}
    assert "['a.jpg']" in project.succeed("print(os.listdir('data'))", **keys)
    assert (project.code / "data/README").exists()


def test_modes_links_and_empty_folders_arrive(tmp_path):
    write(tmp_path, {"code/run.sh": "echo", "shared.py": "outside"})
    code, copy = tmp_path / "code", tmp_path / "copy"
    (code / "run.sh").chmod(0o755)
    (code / "empty").mkdir()
    (code / "inner").symlink_to("run.sh")
    (code / "outer.py").symlink_to("../shared.py")
    collect_code(code, 100).pack(tmp_path / "code.tar.gz")
    (tmp_path / "shared.py").unlink()
    unpack_code(tmp_path / "code.tar.gz", copy)
    assert os.access(copy / "run.sh", os.X_OK) and (copy / "empty").is_dir()
    assert (os.readlink(copy / "inner"), (copy / "outer.py").read_text()) == ("run.sh", "outside")


def test_gigabytes_of_data_are_refused_by_name(project):
    for name, size in (("train.tar", 3 * 10**9), ("val.tar", 10**9)):
        with (project.code / name).open("wb") as file:
            file.truncate(size)
    with pytest.raises(LaunchError, match=r"(?s)holds 4.0 GB.*3.0 GB  train.tar.*1.0 GB  val.tar.*`datasets`"):
        project.start()
