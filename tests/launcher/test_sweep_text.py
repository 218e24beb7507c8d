"""What a sweep's values and appended arguments become. Real shells say whether they stayed text."""

import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mslaunch import launcher
from mslaunch.launcher.base.shell_text import fill_command
from mslaunch.launcher.jobfile.sweep_grid import parse_sweep

AWKWARD = "a  b 'c' \"d\" $HOME `id` $(id) \\ * ; 猫 {v} {job_id}"
# Each command, and what it prints if V is the value.
PLACES = {
    "printf %s {v}": "V",
    "printf %s 'a {v} b'": "a V b",
    'printf %s "a {v} b"': "a V b",
    'printf %s "it\'s {v}" \'"{v}"\' \\"{v}': 'it\'s V"V""V',
    'printf %s "$(printf %s {v} \'{v}\' "{v}" .)"{v}': "VVV.V",
    'v=1; printf %s ${v}{v} "${v}{v}" "$v{v}" $v{v} \'${v}\' \\{v}': "1V1V1V1V${v}{v}",
    "printf %s '{\"a\": {v}}' {} {other} # don't {v}\nprintf %s {v}": '{"a": V}{}{other}V',
    "printf %s $((1<<2)) {v}>&1": "4V",
}


def printed(shell, command):
    return subprocess.run([shell, "-c", command], capture_output=True, check=True, timeout=60).stdout.decode()


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(sweep=None, arguments=(), **keys):
        found = launcher.dry_run({"name": "n", "command": "echo {v}", **keys}, arguments=arguments, sweep=sweep)
        return found["jobs"] if sweep else found["job"]

    return planned


@pytest.mark.parametrize("shell", ["sh", "bash"])
@settings(max_examples=25)
@given(st.text("a2 '\"$`\\(){}#*!~=;\n猫", max_size=8))
@example(AWKWARD)
@example("2")
@example("")
def test_a_value_stays_text_in_every_place(shell, value):
    filled = fill_command("\n".join(PLACES), {"v": value})
    assert printed(shutil.which(shell), filled) == "".join(PLACES.values()).replace("V", value)


def test_a_value_stays_text_in_here_documents_and_bashs_own_quotes():
    command = "cat <<A; cat <<-'B'\nit's {v}\nA\n\t\"{v}\n\tB\nprintf %s $'\\'{v}' {v}; cat <<< {v}"
    expected = "it's V\n\"V\n'VVV\n".replace("V", AWKWARD)
    assert printed("bash", fill_command(command, {"v": AWKWARD})) == expected


@pytest.mark.parametrize("command", ["echo `echo {v}`", "echo ${UNSET:-{v}}", "echo $(({v} + 0))"])
def test_where_no_quoting_holds_only_a_plain_value_is_accepted(plan, command):
    assert printed("bash", plan({"v": [7]}, command=command)[0]["job"]["command"]) == "7\n"
    with pytest.raises(launcher.JobFileError, match="under `env`"):
        plan({"v": ["$(id)"]}, command=command)


@pytest.mark.parametrize("ending", ["", "\n", " # it's a comment", ";", " &\n"])
def test_arguments_reach_the_last_command_as_text(plan, ending):
    command = plan(arguments=["--lr", 0.1, AWKWARD], command=f"true; printf '%s|' '#'{ending}")["command"]
    assert printed("bash", command) == f"#|--lr|0.1|{AWKWARD}|"


def test_lists_variables_and_urls_take_the_value_as_it_is(plan, tmp_path):
    keys = {"command": ["echo", "{v}"], "env": {"A": "${v} {v} {w}"}, "outputs": [{"url": "out/{name}/{v}"}]}
    (job,) = (each["job"] for each in plan({"v": [AWKWARD]}, ["-{v}"], **keys))

    assert job["command"] == ["echo", AWKWARD, f"-{AWKWARD}"]
    assert job["env"] == {"A": f"${{v}} {AWKWARD} {{w}}"}
    assert job["outputs"][0]["url"] == f"{tmp_path}/out/n/{AWKWARD}"


@pytest.mark.parametrize(
    ("url", "values", "places"),
    [
        ("out/{v}", ["a", "b"], ["out/a", "out/b"]),
        ("out/{job_id}", ["a", "b"], ["out/ID", "out/ID"]),
        ("out", ["a", "b"], ["out/ID", "out/ID"]),
        ("out/{v}", ["a", "a"], ["out/a/ID", "out/a/ID"]),
        ("out/{v}", ["a", "A"], ["out/a/ID", "out/A/ID"]),
        ("out/{v}", ["a", "a/b"], ["out/a/ID", "out/a/b/ID"]),
    ],
)
def test_no_two_jobs_share_an_output(plan, tmp_path, url, values, places):
    jobs = plan({"v": values}, outputs=[{"url": url}])
    urls = [each["job"]["outputs"][0]["url"].replace(each["id"], "ID") for each in jobs]
    assert urls == [f"{tmp_path}/{place}" for place in places]


@pytest.mark.parametrize(
    ("sweep", "keys", "message"),
    [
        ({"v": [1], "seed": [1]}, {}, "Nothing uses the sweep key seed"),
        ({"v": [1]}, {"command": "echo ${v} # {v}"}, "Nothing uses the sweep key v"),
        ({"v": range(10**12)}, {}, "1,000 jobs"),
        ({"v": range(40), "w": range(26)}, {}, "1,000 jobs"),
        ({"v": []}, {}, "at least one value"),
        ({"v": "0.1"}, {}, "list of values"),
        ({"job_id": [1]}, {}, "another name"),
        ({"--v": [1]}, {}, "cannot be a sweep key"),
        ({"v": [".."]}, {"outputs": [{"url": "out/{v}"}]}, "cannot be a folder's name"),
        ({"v": [1]}, {"outputs": [{"url": "out/{w}"}]}, "{w} means nothing"),
        ({"v": [1]}, {"outputs": [{"url": "s3://{v}/out"}]}, "bucket's name"),
    ],
)
def test_a_wrong_sweep_is_refused(plan, sweep, keys, message):
    with pytest.raises(launcher.JobFileError, match=message):
        plan(sweep, **keys)


def test_the_option_is_split_at_commas_that_have_no_backslash():
    assert parse_sweep(["a=1, 2, b"]) == {"a": ["1", "2", " b"]}
    assert parse_sweep(["a=1,x=2", r"b=3\,4,猫，狗"]) == {"a": ["1", "x=2"], "b": ["3,4", "猫，狗"]}
    for options, message in (["a"], "key=a,b"), (["a=1,"], "empty"), (["a=1", "a=2"], "twice"), (["a=1，2"], "ASCII"):
        with pytest.raises(launcher.JobFileError, match=message):
            parse_sweep(options)
