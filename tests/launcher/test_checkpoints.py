"""A checkpoint that is cut short is never offered as whole."""

import io
import json
import zipfile

import numpy as np
import pytest

from mslaunch.launcher.agent.checkpoints import Evidence, FileStructure, is_whole, structure_of
from mslaunch.launcher.agent.interruption import StopFacts, judge_stop


def npz():
    np.savez(buffer := io.BytesIO(), weights=np.arange(9))
    return buffer.getvalue()


def zip_in_a_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inner.npz", npz())
    return buffer.getvalue()


def safetensors():
    header = json.dumps({"__metadata__": {}, "w": {"dtype": "U8", "shape": [9], "data_offsets": [0, 9]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(9)


def cuts_that_pass(path):
    """The lengths to which the file can be cut without that showing."""
    data, passed = path.read_bytes(), []
    for length in range(1, len(data) + 1):
        path.write_bytes(data[:length])
        if structure_of(path, path.name) is not FileStructure.CUT_SHORT:
            passed.append(length)
    return passed


@pytest.mark.parametrize(("name", "make"), [("a.npz", npz), ("a.pt", zip_in_a_zip), ("a.safetensors", safetensors)])
def test_every_cut_shows(tmp_path, name, make):
    size = (tmp_path / name).write_bytes(make())
    assert cuts_that_pass(tmp_path / name) == [size]


@pytest.mark.parametrize(
    ("name", "options", "boundaries"),
    [("a.ckpt", {}, 1), ("a.ckpt", {"crc_check": True}, 2), ("a.safetensors", {"format": "safetensors"}, 0)],
)
def test_a_cut_in_mindspores_own_file_shows_unless_it_falls_between_parameters(ms, tmp_path, name, options, boundaries):
    parameters = [{"name": name, "data": ms.Tensor(np.ones(50, "float32"))} for name in ("weight", "bias")]
    ms.save_checkpoint(parameters, str(path := tmp_path / name), **options)
    path.chmod(0o600)
    size = path.stat().st_size
    *between, whole = cuts_that_pass(path)
    assert (len(between), whole) == (boundaries, size)


@pytest.mark.parametrize("name", ["a.ckpt", "a.safetensors", "a.pt"])
@pytest.mark.parametrize("data", [b"weights", b"\nnotes in a text file", b"\x80\x02 a pickle", bytes(64)])
def test_another_format_under_the_same_name_is_not_called_broken(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert structure_of(tmp_path / name, name) is FileStructure.UNKNOWN


@pytest.mark.parametrize(
    ("facts", "whole"),
    [
        ({"structure": FileStructure.CUT_SHORT, "untouched_by_stop": True}, False),
        ({"structure": FileStructure.COMPLETE, "open_when_killed": True}, True),
        ({"untouched_by_stop": True, "shrank_in_place": True, "script_crashed": True}, True),
        ({"open_when_killed": True}, False),
        ({"open_when_killed": True, "is_log": True}, True),
        ({"shrank_in_place": True, "script_crashed": True}, False),
        ({"shrank_in_place": True, "open_when_stopped": True}, False),
        ({"is_empty_model": True, "script_crashed": True}, False),
        ({"shrank_in_place": True}, True),
        ({"script_crashed": True}, True),
    ],
)
def test_the_decision_table(facts, whole):
    assert is_whole(Evidence(**facts)) is whole


EARLIER, HANDLERS = (1, "earlier"), (2, "handler's")


@pytest.mark.parametrize(
    ("failed_first", "needed_sigkill", "died_of_a_signal", "code", "crashed", "cut_off"),
    [
        (False, True, True, -9, True, {EARLIER, HANDLERS}),
        (False, False, True, 0, False, set()),
        (False, False, False, 1, True, set()),
        (True, False, False, 0, True, set()),
        (False, False, True, 143, True, {EARLIER}),
        (False, False, True, -15, True, {EARLIER}),
        (False, False, True, -11, True, {EARLIER, HANDLERS}),
        (True, False, True, -15, True, {EARLIER, HANDLERS}),
    ],
)
def test_the_table_of_how_a_script_ended(failed_first, needed_sigkill, died_of_a_signal, code, crashed, cut_off):
    files = {(0, "model"): (1, 2, 3)}
    found = judge_stop(
        StopFacts(failed_first, needed_sigkill, died_of_a_signal, {code}, files, {EARLIER}, {EARLIER, HANDLERS})
    )
    assert (found.crashed, found.open_when_killed) == (crashed, cut_off)
    assert found.files_before_stop == ({} if failed_first else files)


def test_one_cut_short_under_a_new_name_is_neither_stored_as_whole_nor_restored(project):
    script = f"""
        print(sorted(os.listdir(OUT)))
        if os.environ["MSLAUNCH_ATTEMPT"] == "1":
            (OUT / "2.npz").write_bytes({npz()[:-9]!r})
            (OUT / "1.npz").write_bytes({npz()!r})
            while not os.path.exists({str(project.out / "1.npz")!r}):
                time.sleep(0.02)
            sys.exit(1)
    """
    status, log = project.run(script, retries=1, upload_interval=0.1)
    assert [file.name for file in status.outputs] == ["1.npz", "2.npz.partial"]
    assert log.endswith("['1.npz']\n") and not (project.out / "2.npz").exists()


def test_a_script_that_exits_0_with_its_checkpoint_cut_short_has_not_succeeded(project):
    status, _ = project.run(f"(OUT / 'last.safetensors').write_bytes({safetensors()[:-1]!r})")
    assert (status.state, status.cause) == ("failed", "outputs") and "last.safetensors" in status.reason
    assert [file.name for file in status.outputs] == ["last.safetensors.partial"]
