"""`mslaunch check` with the sweep and the arguments that `submit` would get."""

import json
import shlex

from click.testing import CliRunner

from mslaunch.launcher.cli.main import main
from mslaunch.launcher.compare import comparison
from mslaunch.launcher.jobfile.load import load_job


def check(*words):
    return CliRunner().invoke(main, ["check", *map(str, words)])


def test_a_sweeps_first_job_is_checked(project):
    file = project.write(command="python {script}", outputs=[{"url": f"{project.out}/{{script}}"}])

    assert check(file).exit_code == 2
    assert check(file, "--sweep", "script=train.py,other.py").exit_code == 0
    missing = check(file, "--sweep", "script=other.py,train.py")
    assert missing.exit_code == 1 and "other.py" in missing.output
    unused = check(file, "--json", "--sweep", "script=train.py", "--sweep", "lr=1")
    assert unused.exit_code == 2 and "Nothing uses the sweep key lr" in str(json.loads(unused.stdout))


def test_the_engines_are_compared_on_that_job_with_its_arguments(project, monkeypatch):
    compared = []

    def note(job, overrides, seconds):
        compared.append(load_job(job, overrides))
        return comparison._refusal("Not run.", "")

    monkeypatch.setattr(comparison, "compare_engines", note)
    file = project.write(env={"RATE": "{lr}"}, outputs=[{"url": f"{project.out}/{{lr}}"}])
    check(file, "--compare", "--sweep", "lr=0.1,0.2", "--", "--lr", "{lr}")

    assert [(shlex.split(spec.command)[2:], spec.env["RATE"]) for spec in compared] == [(["--lr", "0.1"], "0.1")]
