"""Metrics read from logs: the formats, joined attempts, the table and the curves."""

import csv
import io
import json
import math
import re
import shutil
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from mslaunch import launcher
from mslaunch.launcher.cli.main import main
from mslaunch.launcher.records.documents import Outcome, Submission
from mslaunch.launcher.records.record import Record
from support.jobs import log_of
from support.servers import wait_until


def invoke(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def job_that_printed(folder, *attempts, job_id="made-1", **keys):
    """Each attempt is a list of lines, or of pairs of a rank and a line."""
    record = Record.of(str(folder), job_id)
    record.put_submission(Submission(id=job_id, spec={"name": "made", "command": "true", **keys}, code_digest=""))
    for number, lines in enumerate(attempts, 1):
        pairs = [(0, line) if isinstance(line, str) else line for line in lines]
        rows = [json.dumps([rank, 0, f"{text}\n"]) + "\n" for rank, text in pairs]
        for chunk, at in enumerate(range(0, len(rows), 1000)):
            record.attempt(number).put_log(0, chunk, "".join(rows[at : at + 1000]).encode())
        record.attempt(number).put_outcome(Outcome())
    return launcher.get_job(record.url)


def last_values(job):
    return {name: curve.last for name, curve in job.metrics().metrics.items()}


def curve_of(job, name="loss"):
    return [(point.x, point.value) for point in job.metrics().metrics[name].points]


def steps(epochs, value, each=2):
    return [f"epoch: {epoch} step: {step + 1}, loss is {value}" for epoch in epochs for step in range(each)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["epoch: 2 step: 5, loss is 3.7e-05", "Train epoch time: 8.1 ms, per step time: 4.5 ms"], {"loss": 3.7e-05}),
        (["epoch: 1 step: 1, loss is 2", "{'acc': 0.5, 'loss': 0.25}"], {"loss": 2, "acc": 0.5, "eval_loss": 0.25}),
        (["result: {'Accuracy': np.float64(0.75)} ckpt=a-1_2.ckpt"], {"accuracy": 0.75}),
        (
            [
                "[2026-01-02 03:04:05] mindcv.utils.callbacks INFO - Epoch: [1/2], batch: [3/4], loss: 1.5, lr: 0.1, "
                "time: 0.25s",
                "Validation Top_1_Accuracy: 71.2000%, Top_5_Accuracy: 90.1000%, time: 3.5s",
                "=> New best val acc: 71.2000%",
                "Total time since last epoch: 9.5(train: 6.0, val: 3.5)s, ETA: 9.5s",
                "The best validation Top_1_Accuracy is: 71.2000% at epoch 1.",
            ],
            {"loss": 1.5, "lr": 0.1, "Top_1_Accuracy": 71.2, "Top_5_Accuracy": 90.1},
        ),
        (
            [
                "03:04:05,678 [INFO] Epoch 2/9, Step 5/50, imgsize (64, 64), loss: 3.1, lbox: 0.2, cur_lr: 0.01",
                "Epoch 2/9, Step 5/50, step time: 12.50 ms",
                "Epoch 2/9, eval accuracy: 0.250, run_eval time: 3.000 s.",
                " Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.357",
                " Average Precision  (AP) @[ IoU=0.50      | area=   all | maxDets=100 ] = 0.555",
                " Average Precision  (AP) @[ IoU=0.50:0.95 | area= small | maxDets=100 ] = 0.111",
            ],
            {"loss": 3.1, "lbox": 0.2, "cur_lr": 0.01, "eval_accuracy": 0.25, "mAP": 0.357, "mAP50": 0.555},
        ),
        (
            [
                "epoch: [1/3] step: [2/8], loss: 0.9, lr: 0.001, per step time: 5.0 ms, fps per card: 9.00 img/s",
                "Performance: {'recall': 0.8, 'f-score': 0.82}, eval time: 1.5",
                "=> Best f-score: 0.82, checkpoint saved.",
            ],
            {"loss": 0.9, "lr": 0.001, "fps_per_card": 9, "recall": 0.8, "f-score": 0.82},
        ),
        (
            [
                "03:04:05,678 - mindformers/log[core/callback/callback.py:490] - INFO - "
                "{ Epoch:[  1/  2], step:[    4/   50], loss:[2.512/2.700], per_step_time: 90ms, lr: 1e-05, "
                "overflow cond: False, loss_scale: 1024.0, global_norm: [1.5]"
            ],
            {"loss": 2.512, "lr": 1e-05, "global_norm": 1.5},
        ),
        (["train loss=1.5, train acc=.25 | val loss= 2"], {"train_loss": 1.5, "train_acc": 0.25, "val_loss": 2}),
        (["[train] loss: 1", "[val] loss: 2"], {"loss": 1, "eval_loss": 2}),
        (['{"step": 1, "loss": 3}', '{"step": 2, "loss": -2}'], {"loss": -2}),
        (["\x1b[32mLoss\x1b[0m: 0.5", "准确率\uff1a0.9"], {"loss": 0.5, "准确率": 0.9}),
        (["loss: Tensor(shape=[], dtype=Float32, value= 0.5)"], {"loss": 0.5}),
        (["momentum: 0.9", "loss_scale: 128", "spread=1", "spread=2"], {"spread": 2}),
        ([*(f"setting{number}: 1" for number in range(300)), "step=1 novelty=4"], {"novelty": 4}),
        (["acc: 45/50", "loss: 1,234.5", "loss=1.2.3", "loss: 12:30", "loss: info", "run --loss=1", "loss: 12ms"], {}),
        (['  File "train.py", line 3, in <module>', "    f(loss=0)", "KeyError: 5"], {}),
        ([(None, "loss: 1"), "[WARNING] ME(1:2,MainProcess): loss: 3"], {}),
    ],
)
def test_what_is_read_from_lines(tmp_path, lines, expected):
    assert last_values(job_that_printed(tmp_path, lines)) == expected


def test_the_best_value_follows_the_name(tmp_path):
    lines = [f"step={step} loss={value} acc={value} norm={value}" for step, value in enumerate([2, 1, 5, 3])]
    found = job_that_printed(tmp_path, lines).metrics().metrics
    assert {name: (curve.last, curve.best) for name, curve in found.items()} == {
        "loss": (3, 1),
        "acc": (3, 5),
        "norm": (3, None),
    }


@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ([steps([1], 3), steps([2], 2)], [3, 3, 2, 2]),
        ([steps([1, 2], 3), steps([2, 3], 2), steps([2, 3], 1)], [3, 3, 1, 1, 1, 1]),
        ([steps([1, 2], 3), [], steps([1], 2)], [3, 3, 3, 3, 2, 2]),
        ([["epoch 1 loss=3", "epoch 2 loss=9"], ["epoch 2 loss=2", "epoch 3 loss=1"]], [3, 2, 1]),
        ([["loss=3", "loss=2"], ["loss=1"]], [3, 2, 1]),
        ([[f"epoch {(step + 1) // 2} step {step} loss={step}" for step in (1, 2, 3, 4)]], [1, 2, 3, 4]),
    ],
)
def test_attempts_join_into_one_curve(tmp_path, attempts, expected):
    assert curve_of(job_that_printed(tmp_path, *attempts)) == list(enumerate(expected, 1))


def test_an_evaluation_is_placed_at_the_step_before_it(tmp_path):
    job = job_that_printed(tmp_path, [*steps([1], 3), "{'acc': 0.5}", *steps([2], 2), "{'acc': 0.75}"])
    assert curve_of(job, "acc") == [(2, 0.5), (4, 0.75)]


def test_ranks_and_log_files_are_not_mixed(tmp_path):
    lines = [(1, "loss=9"), (0, "loss=2"), (0, "[rank1/train.log] loss=8"), (1, "loss=7 acc=1"), (0, "[2/9] loss=1")]
    job = job_that_printed(tmp_path, lines, procs_per_node=2)
    assert (curve_of(job), curve_of(job, "acc")) == ([(1, 2), (2, 1)], [(1, 1)])


def test_a_long_curve_is_sampled_and_keeps_its_extremes(tmp_path):
    values = {1234: 0.125, 2345: "nan", 3457: 99}
    job = job_that_printed(tmp_path, [f"step {step} loss={values.get(step, 1)}" for step in range(1, 5002)])
    found = job.metrics()
    curve = found.metrics["loss"]
    assert (curve.count, curve.best, curve.highest) == (5001, 0.125, 99)
    assert len(curve.points) < 1010 and {1, 1234, 2345, 3457, 5001} <= {point.x for point in curve.points}
    assert found.warnings == ["The loss turned NaN at step 2345 in rank 0."]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_log(tmp_path):
    def peak(count):
        job = job_that_printed(tmp_path / str(count), [f"step {n} loss={n} name{n}={n}" for n in range(count)])
        tracemalloc.start()
        try:
            assert job.metrics().metrics["loss"].count == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) + 500_000 > peak(12_000)


def test_patterns_of_the_job_file(tmp_path):
    patterns = {"loss": r"cost -> (\S+)", "质量": r"quality (\S+)", "absent": r"never (\d+)"}
    job = job_that_printed(tmp_path, ["cost -> 0.5", "loss=9", "quality good", "quality 80%"], metrics=patterns)
    assert last_values(job) == {"loss": 0.5, "质量": 80}
    not_a_number, not_found = job.metrics().warnings
    assert "'质量' matched text that is not a number" in not_a_number and "'absent' found no number" in not_found


@pytest.mark.parametrize("pattern", ["loss (", r"loss \d+", r"(a)(b)", r"((?:a{999}){999})", "(a)" + "b" * 500])
def test_a_bad_pattern_is_refused_at_load(project, pattern):
    with pytest.raises(launcher.JobFileError, match="metrics"):
        launcher.dry_run(project.write(metrics={"mine": pattern}))


@pytest.mark.slow
def test_a_slow_pattern_and_huge_lines_hang_nothing(tmp_path):
    huge = [text * 300_000 for text in ("a", "1", " ", "val ", "a=", "step ", "[a/")]
    job = job_that_printed(tmp_path, ["a" * 200 + "!"] * 500 + [*huge, "loss=1"], metrics={"slow": r"^((?:a|aa)+)\1$"})
    found = job.metrics()
    assert found.metrics["loss"].last == 1 and "'slow' is too slow" in found.warnings[0]


AWKWARD = "=HYPERLINK(\"x\", '$HOME 备注') <script>"


@pytest.fixture
def two_jobs(tmp_path):
    first = {"command": "python train.py --lr 0.1 --epochs=2 --bias -1", "env": {"NOTE": AWKWARD, "SAME": "1"}}
    second = {"command": ["python", "train.py", "--lr", "0.01", "--epochs=2", "--amp"], "env": {"SAME": "1"}}
    lines = ["step 1 loss=1 acc=0.5", "step 2 loss=2 acc=0.123456789", "odd 4"]
    return [
        job_that_printed(tmp_path, lines, job_id="a-1", metrics={AWKWARD: r"odd (\d)"}, **first).record_url,
        job_that_printed(tmp_path, ["step 1 loss=3", "step 2 loss=nan"], job_id="b-2", **second).record_url,
    ]


def test_the_table_has_last_and_best_beside_the_settings_that_differ(two_jobs):
    rows = [re.split("  +", line) for line in invoke("metrics", *two_jobs, "-m", "loss").stdout.splitlines()]
    assert rows == [
        ["id", "state", "lr", "bias", "env.NOTE", "amp", "loss last", "loss best"],
        ["a-1", "succeeded", "0.1", "-1", AWKWARD, "-", "2", "1"],
        ["b-2", "succeeded", "0.01", "-", "-", "true", "NaN", "3"],
    ]
    assert "These were found: loss, acc" in invoke("metrics", *two_jobs, "-m", "los").output


def test_text_stays_text_in_the_csv(two_jobs):
    first, second = csv.DictReader(io.StringIO(invoke("metrics", *two_jobs, "--csv").stdout))
    assert (first["env.NOTE"], first["bias"], first[f"'{AWKWARD} last"]) == (f"'{AWKWARD}", "-1", "4.0")
    assert (first["acc last"], second["acc last"], second["loss last"]) == ("0.123456789", "", "nan")


def test_json_is_strict_and_is_what_python_gets(two_jobs):
    printed = json.loads(invoke("metrics", *two_jobs, "--json").stdout, parse_constant=pytest.fail)
    assert printed["jobs"][1]["metrics"]["loss"]["last"] == "NaN"
    found = launcher.get_metrics(*two_jobs)
    assert printed == found.model_dump(mode="json") and math.isnan(found.jobs[1].metrics["loss"].last)


def test_the_report_draws_several_jobs_in_one_plot(two_jobs, tmp_path):
    assert invoke("report", *two_jobs, "-o", tmp_path / "page.html").exit_code == 0
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    body = ElementTree.fromstring(re.search("<body>.*</body>", text, re.S)[0])
    plots = {plot.find("figcaption/b").text: plot for plot in body.iter("figure")}
    assert list(plots) == ["loss", "acc", AWKWARD] and "<script" not in text
    lines = [path.get("d") for path in plots["loss"].iterfind(".//path[@class='curve']")]
    assert lines == ["M0.00 100.00L100.00 50.00", "M0.00 0.00"]
    assert "✕ NaN" in "".join(plots["loss"].itertext())
    assert [job["id"] for job in json.loads(invoke("report", *two_jobs, "--json").stdout)["jobs"]] == ["a-1", "b-2"]


@pytest.mark.parametrize("values", [["nan"], [0, 0], [1e308, -1e308, 1], [1e-320, 1e-310], [1e-9, 1e200], ["inf", 1]])
def test_any_values_can_be_drawn(tmp_path, values):
    job = job_that_printed(tmp_path, [f"loss={value}" for value in values])
    assert invoke("report", job.record_url, "-o", tmp_path / "page.html").exit_code == 0
    assert 'class="plot"' in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_first_version_of_the_record_has_a_table(tmp_path):
    record = shutil.copytree(Path(__file__).with_name("record-v1"), tmp_path / "records/jobs/sample")
    result = invoke("metrics", record)
    assert result.stdout.split()[-2:] == ["sample-9d31b84b", "failed"] and "No metrics were found" in result.output


@pytest.mark.slow
def test_mindspores_own_output_is_read(project, ms):
    script = """
    import mindspore as ms, numpy as np
    data = ms.dataset.NumpySlicesDataset({"x": np.eye(4, dtype="f4"), "y": np.zeros(4, "i4")}).batch(2)
    net = ms.nn.Dense(4, 3)
    loss = ms.nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    model = ms.train.Model(net, loss, ms.nn.SGD(net.trainable_params(), 0.1), metrics={"acc", "loss"})
    model.fit(2, data, data, callbacks=[ms.train.LossMonitor(), ms.train.TimeMonitor()])
    result = model.eval(data)
    print(result)
    (OUT / "result").write_text(json.dumps({name: float(value) for name, value in result.items()}))
    """
    job = project.start(script)
    assert job.wait(120).state == "succeeded", log_of(job)
    result, found = json.loads((project.out / "result").read_text()), last_values(job)
    assert (found.keys(), found["acc"], found["eval_loss"]) == (
        {"loss", "acc", "eval_loss"},
        result["acc"],
        result["loss"],
    )
    assert [x for x, _ in curve_of(job)] == [1, 2, 3, 4]


@pytest.mark.slow
def test_status_shows_a_nan_loss_while_the_job_runs_and_after(project):
    script = """
    print("INFO loss_scale: inf, grad: nan")
    print(f"epoch: 1 step: 7, loss is {'nan' if RANK else 1}", flush=True)
    while not (SIGNALS / "end").exists():
        time.sleep(0.05)
    """
    job = project.start(script, procs_per_node=2)
    wait_until(lambda: job.status().warnings, "the warning")
    warning = "The loss turned NaN at epoch 1, step 7 in rank 1."
    assert warning in invoke("status", job.id).stdout and not job.status().done
    (project.signals / "end").touch()
    assert job.wait(120).warnings == [warning]


@pytest.mark.slow
def test_a_sweeps_id_stands_for_its_jobs(project, tmp_path):
    file = project.write(
        "print(f\"loss={os.environ['LR']}\")", env={"LR": "{lr}"}, outputs=[{"url": f"{project.out}/{{lr}}"}]
    )
    sweep = json.loads(invoke("submit", file, "--sweep", "lr=0.5,0.25", "--json").stdout)["id"]
    rows = list(csv.reader(io.StringIO(invoke("metrics", sweep, "--csv").stdout)))
    assert [row[2:] for row in rows] == [["lr", "loss last", "loss best"], ["0.5"] * 3, ["0.25"] * 3]
    assert invoke("report", sweep, "-o", tmp_path / "page.html").exit_code == 0
    assert "lr=0.25" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_keys_of_trackers_reach_the_script_and_no_record(project, monkeypatch):
    keys = {
        "WANDB_API_KEY": "wandb-1234",
        "MLFLOW_TRACKING_TOKEN": "mlflow-5678",
        "MLFLOW_TRACKING_PASSWORD": "9081726354",
    }
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    script = f"""
    values = [os.environ[name] for name in {list(keys)}]
    (SIGNALS / "seen").write_text(" ".join(values))
    print(f"loss=1 login={{values[2]}}")
    raise PermissionError(values)
    """
    job = project.start(script, secrets=list(keys))
    assert "***" in job.wait(120).error.text
    assert (project.signals / "seen").read_text().split() == list(keys.values())
    stored = "".join(path.read_text(errors="replace") for path in Path(job.record_url).rglob("*") if path.is_file())
    assert not [value for value in keys.values() if value in stored + job.report().model_dump_json()]


@pytest.mark.slow
def test_the_log_goes_on_after_a_line_that_is_longer_than_a_chunk(project):
    script = "print('\\0' * 3_000_000)\nprint('loss=1')"
    job = project.start(script, command="python train.py > train.log 2>&1 &")
    assert job.wait(120).state == "succeeded" and last_values(job) == {"loss": 1}
