"""The report's page, as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from mslaunch.launcher.cli.main import main
from mslaunch.launcher.records.record import Record
from support.job_records import DECODE, write_record

pytestmark = pytest.mark.slow
MARKUP = "</pre></title><script>document.title='ran'</script><img src=x>\"'&amp; 损失 `<b>`"
# The pages have no script and allow none, so a parent page measures them in its frames.
MEASURE = """
onload = () => document.body.replaceChildren(JSON.stringify(Object.fromEntries(
  [...document.querySelectorAll("iframe")].map(({name, contentDocument: page, contentWindow: view}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    const boxes = selector => all(selector).map(element => element.getBoundingClientRect().toJSON());
    return [name, {
      tags: all("*").map(element => element.localName),
      links: all("[src], [href]").map(element => element.getAttribute("src") ?? element.getAttribute("href")),
      texts: Object.fromEntries(all("header, section").map(part => [part.id || "header", part.innerText])),
      hints: all(".rank").map(row => row.title),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      colours: ["color", "backgroundColor"].map(key => view.getComputedStyle(page.body)[key]),
      labels: boxes(".rank .label:not(:empty)"), tracks: boxes(".rank .track"),
      running: boxes(".rank i.running"), starved: boxes(".rank i.starved"),
    }];
  }))));
"""


def page_of(job, folder):
    assert CliRunner().invoke(main, ["report", job.record_url, "-o", str(folder / "page.html")]).exit_code == 0
    return (folder / "page.html").read_text(encoding="utf-8")


def job_full_of_markup(folder):
    file = {"output": 0, "name": MARKUP, "url": f"s3://runs/{MARKUP}", "size": 1, "sha256": "0" * 64}
    stop = {"cause": "script", "reason": MARKUP, "rank": 0}
    ending = {"stop": stop, "outputs": [file], "unsaved": [MARKUP], "warnings": [MARKUP]}
    job = write_record(folder, stage={**DECODE, "name": MARKUP}, ending=ending, spec={"name": MARKUP})
    rows = (json.dumps([0, 0, f"{text}\n"]) for text in ("x" * 5000, "\0", MARKUP))
    Record(job.record_url).attempt(1).put_log(0, 0, "\n".join(rows).encode())
    return job


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    folder = tmp_path_factory.mktemp("pages")
    one = page_of(write_record(folder / "one", staging=1195, uploading=1200, running=2400), folder)
    many = write_record(folder / "many", nodes=32, procs=8, waiting=lambda rank: 0.8 if rank == 77 else 0.1)
    frames = {
        "one": (one, 1100, "light"),
        "dark": (one, 1100, "dark"),
        "many": (page_of(many, folder), 1100, "light"),
        "phone": (page_of(many, folder), 380, "light"),
        "markup": (page_of(job_full_of_markup(folder / "markup"), folder), 380, "light"),
    }
    parent = "".join(
        f'<iframe name={name} width={width} style="color-scheme:{scheme}" srcdoc="{html.escape(page)}"></iframe>'
        for name, (page, width, scheme) in frames.items()
    )
    (folder / "frames.html").write_text(f"<meta charset=utf-8><script>{MEASURE}</script>{parent}", encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    done = subprocess.run([*command, (folder / "frames.html").as_uri()], capture_output=True, timeout=120, check=True)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout.decode(), re.S)[1]))


def test_bars_are_to_scale_and_the_verdict_comes_last(seen):
    (track,), (bar,) = seen["one"]["tracks"], seen["one"]["running"]
    assert (bar["left"] - track["left"], bar["width"]) == pytest.approx((track["width"] / 4, track["width"] / 2), abs=1)
    assert bar["height"] >= 12
    assert list(seen["one"]["texts"].values())[-1].startswith("Verdict\n\nUploading after the script had ended took")


def test_256_ranks_fit_a_screen_and_the_starved_one_stands_out(seen):
    page = seen["many"]
    assert len(page["running"]) == 256 and min(bar["height"] for bar in page["running"]) >= 2
    assert page["running"][-1]["bottom"] - page["running"][0]["top"] <= 600
    assert page["labels"][1]["top"] - page["labels"][0]["top"] >= 14
    assert page["starved"][77]["width"] == pytest.approx(8 * page["starved"][76]["width"], rel=0.05)
    assert page["hints"][77].startswith("Rank 77 on worker-9")
    assert re.search(r"Limit\n77\tworker-9", page["texts"]["ranks"])


def test_no_page_is_wider_than_its_window_or_refers_to_anything_else(seen):
    assert {name: page["overflow"] for name, page in seen.items()} == dict.fromkeys(seen, 0)
    assert {link for page in seen.values() for link in page["links"]} == {"#verdict"}


def test_the_page_follows_the_colour_scheme(seen):
    def brightness(page):
        return [int(re.findall(r"\d+", colour)[1]) > 128 for colour in seen[page]["colours"]]

    assert (brightness("one"), brightness("dark")) == ([False, True], [True, False])


def test_log_text_and_names_stay_text(seen):
    page = seen["markup"]
    assert not {"script", "img"} & set(page["tags"])
    for part in ("header", "data", "outputs", "log"):
        assert MARKUP in page["texts"][part]
    for part in ("timeline", "warnings", "verdict"):
        assert MARKUP.replace("`", "") in page["texts"][part]
