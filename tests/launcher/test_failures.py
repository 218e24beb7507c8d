"""The exception that `submit`, `status` and `report` show for a failed job, and the report's advice."""

import os
import subprocess
import sys
import textwrap

import pytest

from mslaunch.launcher.agent.exit_calls import exit_call_variables, with_exit_calls
from mslaunch.launcher.compat import site
from mslaunch.launcher.metrics.watch import LogWatch
from mslaunch.launcher.records.documents import ScriptError, Stop
from mslaunch.launcher.records.failures import cause_of
from mslaunch.launcher.records.record import Record
from support.job_records import DECODE, write_record
from support.jobs import invoke, log_of, mslaunch


def error_in(output, exit_code=1):
    watch = LogWatch({}, print)
    watch.follow(0)(output.splitlines(keepends=True))
    return cause_of(Stop(cause="script", reason="", exit_code=exit_code, rank=0), watch.errors())


def run(folder, script, **variables):
    (folder / "train.py").write_text(textwrap.dedent(script))
    command = [sys.executable, "-u", "train.py"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=folder, env=os.environ | variables, timeout=120, **streams)


HANDLED = "import traceback\ntry: {}['x']\nexcept KeyError: traceback.print_exc()\n"
WORKER = "import multiprocessing as m\nmp = m.get_context('fork')\ndef work(_=0): raise OSError('bad file')\n"


@pytest.mark.parametrize(
    ("script", "text", "cause"),
    [
        ("raise ValueError('two\\nlines')", "ValueError: two lines", ""),
        ("import traceback; traceback.print_stack(); print('Result: none'); exit(1)", None, ""),
        ("def f():\n " + HANDLED.replace("\n", "\n ") + "print('loss=1')\nf(); exit(1)", None, ""),
        ("assert False", "AssertionError", ""),
        ("def f(:", "SyntaxError: invalid syntax", ""),
        ("import struct; struct.pack('b', 1, 2)", "struct.error: pack expected 1 items for packing (got 2)", ""),
        ("try: {}['x']\nexcept KeyError as e: raise OSError('no') from e", "OSError: no", "KeyError: 'x'"),
        ("try: {}['x']\nexcept KeyError:\n try: [][0]\n finally: raise OSError('no')", "OSError: no", "KeyError: 'x'"),
        (HANDLED + "raise OSError('real')", "OSError: real", ""),
        (HANDLED + "exit(3)", "KeyError: 'x'", ""),
        (HANDLED + "print('loss=1'); exit(3)", None, ""),
        ("import atexit; atexit.register(lambda: 1 / 0); raise OSError('real')", "OSError: real", ""),
        ("class A:\n def __del__(self): 1 / 0\nA(); exit(3)", None, ""),
        (WORKER + "with mp.Pool(1) as pool: pool.map(work, [1])", "OSError: bad file", ""),
        (WORKER + "p = mp.Process(target=work); p.start(); p.join(); exit(1)", "OSError: bad file", ""),
        (
            WORKER + "p = mp.Process(target=work); p.start(); p.join(); raise OSError('died')",
            "OSError: died",
            "OSError: bad file",
        ),
        (
            "import threading as t; t.Thread(target=lambda: t.main_thread().join() or 1 / 0).start(); [][0]",
            "IndexError: list index out of range",
            "",
        ),
        ("import argparse; argparse.ArgumentParser().error('no -x')", "train.py: error: no -x", ""),
    ],
)
def test_the_exception_of_a_python_script(tmp_path, script, text, cause):
    done = run(tmp_path, script)
    error = error_in(done.stdout, done.returncode)
    assert (error and error.text, error.cause if error else "") == (text, cause), done.stdout


CAUGHT = "try: sys.exit('caught')\nexcept SystemExit: pass\n"
IN_HANDLER = "import traceback\ntry: {}['x']\nexcept KeyError: traceback.print_exc(); "
CHILD = "import subprocess; open('child.py', 'w').write('1 / 0'); subprocess.run([sys.executable, 'child.py'])\n"


@pytest.mark.parametrize(
    ("script", "text", "cause"),
    [
        ("sys.exit('no labels\\n  in a.csv')", "SystemExit: no labels in a.csv", ""),
        ("exit(OSError('no disk'))", "SystemExit: no disk", ""),
        ("type('App', (), {'leave': sys.exit})().leave('in a class')", "SystemExit: in a class", ""),
        ("import pickle; pickle.loads(pickle.dumps(sys.exit))('pickled')", "SystemExit: pickled", ""),
        ("print('Result: none'); sys.exit(1)", None, ""),
        (HANDLED + "sys.exit('too low')", "SystemExit: too low", ""),
        (HANDLED + "print('loss=1'); sys.exit(1)", None, ""),
        (HANDLED + "import time; later = time.time() + 3600; time.time = lambda: later; sys.exit(1)", None, ""),
        (HANDLED + "sys.exit(1)", "KeyError: 'x'", ""),
        (IN_HANDLER + "sys.exit('no x')", "SystemExit: no x", "KeyError: 'x'"),
        (IN_HANDLER + "print('loss=1'); sys.exit(1)", "KeyError: 'x'", ""),
        (CHILD + "print('loss=1'); sys.exit(1)", "ZeroDivisionError: division by zero", ""),
        (CHILD + "sys.exit('a child failed')", "SystemExit: a child failed", "ZeroDivisionError: division by zero"),
        (CAUGHT + "raise OSError('real')", "OSError: real", ""),
        (CAUGHT + "sys.exit(2)", None, ""),
        (
            "import threading; threading.Thread(target=sys.exit, args=['a thread']).start(); raise SystemExit(1)",
            None,
            "",
        ),
    ],
)
def test_a_script_that_ends_by_sys_exit(tmp_path, script, text, cause):
    (tmp_path / "spool").mkdir()
    done = run(tmp_path, f"import sys\n{script}", PYTHONPATH=site.__path__[0], **exit_call_variables(tmp_path, 0))
    watch = LogWatch({}, print)
    watch.follow(0)(done.stdout.splitlines(keepends=True))
    stop = Stop(cause="script", reason="", exit_code=done.returncode, rank=0)
    error = cause_of(stop, with_exit_calls(watch.errors(), tmp_path, mask=str))
    assert (error and error.text, error.cause if error else "") == (text, cause), done.stdout


def test_last_words_of_native_code():
    output = "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\nAborted\n"
    assert error_in(output, 134).text.endswith("'std::bad_alloc' what():  std::bad_alloc")
    stack = 'Fatal Python error: Segmentation fault\n\nThread 1:\n  File "a.py", line 1 in f\n\nExtension modules: a\n'
    assert error_in(stack, 139).text == "Fatal Python error: Segmentation fault"


def test_a_rank_that_only_lost_its_peer_is_not_blamed():
    lost = ScriptError(rank=0, text="ConnectionResetError: [Errno 104]", time=1)
    real = ScriptError(rank=9, text="ValueError: bad label", time=2)
    assert cause_of(Stop(cause="script", reason="", exit_code=1, rank=0), [lost, real]) == real
    assert cause_of(Stop(cause="script", reason="", exit_code=137, rank=9), [lost, real]) is None
    assert cause_of(Stop(cause="script", reason="", exit_code=3, rank=1), [lost, real]) is None


@pytest.mark.slow
def test_mindspores_own_errors(tmp_path, ms):
    script = """
    import traceback, mindspore as ms, mindspore.dataset as ds, numpy as np
    def bad(x):
        raise ValueError("bad label 7")
    data = lambda: ds.NumpySlicesDataset({"x": np.ones((2, 3, 3), "f4")})
    for fail in (
        lambda: ms.nn.Dense(4, 3)(ms.Tensor(np.ones((2, 5), "f4"))).asnumpy(),
        lambda: list(data().map(bad)),
        lambda: list(data().map(bad, num_parallel_workers=2, python_multiprocessing=True)),
        lambda: list(ds.GeneratorDataset(lambda: map(bad, [1]), ["x"])),
        lambda: list(data().map(ds.vision.Decode())),
    ):
        try:
            fail()
        except Exception:
            traceback.print_exc()
        print("@@@")
    """
    output = run(tmp_path, script).stdout
    shapes, *functions, decode = map(error_in, output.split("@@@\n")[:5])
    assert shapes.text.startswith("ValueError: For 'MatMul'") and shapes.text.endswith("'x2_row': 4."), output
    assert [(error.text, error.cause) for error in functions] == [("ValueError: bad label 7", "")] * 3, output
    assert functions[0].place.endswith("train.py, line 4")
    assert decode.text.startswith("RuntimeError: map operation: [Decode] failed"), output


@pytest.mark.slow
def test_submit_status_and_report_show_the_exception_and_not_the_last_line(project, tmp_path):
    script = """
    import numpy as np, mslaunch.pipeline as ds
    list(ds.NumpySlicesDataset(np.arange(8), ["x"], shuffle=False).map(lambda x: x if x < 4 else {}["label"]))
    """
    submitted = mslaunch("submit", project.write(script))
    job_id = submitted.stderr.split()[2]
    shown = [submitted.stderr, invoke("status", job_id).stdout, invoke("report", job_id, "-o", tmp_path / "p").stdout]
    for text in (*shown, (tmp_path / "p").read_text(encoding="utf-8")):
        assert "KeyError: 'label' [in row 4]" in text and "train.py, line 7" in text and "last line" not in text


@pytest.mark.slow
def test_the_last_words_of_a_rank_on_another_node_are_shown_without_secrets(project, monkeypatch):
    monkeypatch.setenv("LOGIN", "open-sesame")
    script = "if RANK == 3: sys.exit('refused ' + os.environ['LOGIN'])\ntime.sleep(100)"
    error = project.run(script, nodes=2, procs_per_node=2, secrets=["LOGIN"])[0].error
    assert (error.rank, error.text, error.place) == (3, "SystemExit: refused ***", "code/train.py, line 5")


@pytest.mark.slow
def test_the_exception_of_background_training_is_found_in_its_log_file(project):
    script = (
        "if sys.argv[1] == '1': raise ValueError('in the background')\nwhile True: print('loss=1'); time.sleep(0.1)"
    )
    job = project.start(script, command="for n in 0 1; do python train.py $n > train$n.log 2>&1 & done")
    assert job.wait(120).error.text == "ValueError: in the background", log_of(job)


@pytest.mark.slow
def test_staging_is_measured_and_death_by_a_signal_is_not_blamed_on_an_old_exception(project, bucket):
    dataset = {"url": bucket.put_folder(project.write().parent, "data"), "mode": "copy"}
    size = sum(path.stat().st_size for path in project.code.iterdir())
    script = f"{HANDLED}print('loss=1', flush=True)\nos.kill(os.getpid(), signal.SIGSEGV)"
    job = project.start(script, datasets=[dataset])
    status, report = job.wait(120), job.report()
    assert (status.error, report.error) == (None, None) and "SIGSEGV" in status.reason
    assert "Native code crashed" in report.verdict.advice and "last line" not in report.verdict.advice
    assert report.staging.mounted == {"copy": size} and {"datasets", "requirements"} <= report.staging.seconds.keys()


def advice_for(folder, beat=(), **record):
    job = write_record(folder, **record)
    attempt = Record(job.record_url).attempt(1)
    measured = attempt.measurements(0)
    attempt.put_heartbeat(type(measured).model_validate({**measured.model_dump(), **dict(beat)}))
    return job.report().verdict.advice


def staging(mode="auto", **beat):
    return {"staging": 3000, "beat": beat, "spec": {"datasets": [{"url": "s3://data/set", "mode": mode}]}}


def starved(beat=(), spec=(), **stage):
    return {"waiting": lambda _: 0.5, "stage": {**DECODE, **stage}, "beat": beat, "spec": spec}


def ended(cause, spec=(), reason="", **stop):
    return {"ending": {"stop": {"cause": cause, "reason": reason, **stop}}, "spec": spec}


COPIED = {"steps": {"datasets": 2900}, "mounted": {"copy": 10**9}}
LIMITED = {"backend": "docker", "resources": {"cpus": 2, "memory": "1GB"}}


@pytest.mark.parametrize(
    ("record", "said", "unsaid"),
    [
        (staging(steps={"requirements": 2900, "datasets": 1}, mounted={"fuse": 9}), "installing the `req", "fuse"),
        (staging("copy", **COPIED, staged={"downloaded": 10**9}), "`mode: fuse`", "requirements"),
        (staging("copy", **COPIED, staged={"cached": 10**9}), "`mode: fuse`", "MSLAUNCH_CACHE_DIR"),
        (staging(**COPIED), "FUSE does not work", "mode: fuse"),
        (staging(steps={"datasets": 2900}, mounted={"fuse": 9}), "None was copied", "mode: fuse"),
        (staging(steps={"restore": 2900}), "outputs back", "fuse"),
        (staging(), "No measured step", "fuse"),
        (starved(), "8 workers. Use a machine", "resources.cpus"),
        (starved(spec=LIMITED), "Raise `resources.cpus`", "Use a machine"),
        (starved(kind="function", workers=4), "4 workers. Raise", "Pass"),
        (starved(kind="read", name="MindDataset"), "network file system", "convert"),
        (starved({"mounted": {"fuse": 100}, "read": {"downloaded": 300}}, kind="download"), "CACHE_SIZE", "fuse"),
        (starved({"mounted": {"fuse": 100}, "read": {"downloaded": 100}}, kind="download"), "convert", "CACHE_SIZE"),
        ({"uploading": 2400}, "save earlier", "pack"),
        ({"figures": {"at_barriers": 1800}, "procs": 2}, "Every rank", "least"),
        (ended("lost", {"retries": 2}), "`retries: 2` already", "by itself"),
        (ended("timeout"), "no output is stored", "goes on"),
        (ended("setup"), "submit again", "did not get to run"),
        (ended("script", exit_code=137, rank=0), "memory ran out", "last line"),
        (ended("script", exit_code=137, rank=0), "a machine with more", "resources.memory"),
        (ended("script", LIMITED, exit_code=137, rank=0), "raise `resources.memory`", "machine"),
    ],
)
def test_advice_follows_from_what_was_measured(tmp_path, record, said, unsaid):
    advice = advice_for(tmp_path, **record)
    assert said in advice and unsaid not in advice
