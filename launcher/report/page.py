"""A report as one HTML page, with no script and nothing to fetch."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element, tostring

from mslaunch.launcher.metrics.settings import compared
from mslaunch.launcher.records.text import counted, duration, error_rows, rank_label
from mslaunch.launcher.report import charts, curves
from mslaunch.launcher.report.figures import AttemptReport, JobReport, RankReport
from mslaunch.launcher.report.markup import Child, prose, table, tag
from mslaunch.launcher.report.style import STYLE
from mslaunch.storage.base.settings import format_size

_ATTEMPTS_UNFOLDED = 2
_RANKS_SHOWN = 8
_FILES_SHOWN = 20


def render(report: JobReport) -> str:
    parts = _error, _metrics, _timeline, _data, _ranks, _cache, _outputs, _warnings, _log, _verdict
    sections = {part.__name__.lstrip("_"): part(report) for part in parts}  # Each is named after its function.
    return _page(f"{report.id}: {report.state}", _header(report), sections)


def render_comparison(reports: Sequence[JobReport]) -> str:
    found = compared([report.metrics for report in reports])
    title = f"{', '.join(list(dict.fromkeys(report.name for report in reports))[:3])}: {counted(len(reports), 'job')}"
    hint = tag("p.faint", *prose("`mslaunch report ID` shows where one job's time went."))
    verdicts = [(tag("span.key", report.id), tag("span", *prose(report.summary))) for report in reports]
    sections: dict[str, Iterable[Child]] = {
        "metrics": curves.metrics_section(found),
        "jobs": [curves.comparison_table(found)],
        "verdicts": [table(("Job", "Verdict"), verdicts), hint],
    }
    return _page(title, tag("header", tag("h1", title)), sections)


def _page(title: str, header: Element, sections: Mapping[str, Iterable[Child]]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", STYLE),
    )
    filled = {name: list(content) for name, content in sections.items()}
    shown = [tag("section", tag("h2", name.title()), *content, id=name) for name, content in filled.items() if content]
    page = tag("html", head, tag("body", tag("main", header, *shown)), lang="en")
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _header(report: JobReport) -> Element:
    facts = [report.id, f"on {report.backend}", f"submitted {_clock(report.submitted)}"]
    facts.append(f"ended {_clock(report.ended)}" if report.ended else f"as of {_clock(report.attempts[-1].ended)}")
    figures = {"Time": duration(sum(report.seconds.values()))}
    ranks = max(len(attempt.ranks) for attempt in report.attempts)
    if ranks:
        figures["Ranks"] = f"{ranks:,}"
    if report.data:
        figures["Rows a second"] = charts.rate(report.data.rows_per_second)
        figures["Waiting for data"] = f"{report.data.waiting:.0%}"
    figures["Stored"] = format_size(sum(file.size for file in report.outputs))
    return tag(
        "header",
        tag("h1", report.name, " ", tag(f"span.state.{report.state}", report.state)),
        tag("p.faint", " · ".join(facts)),
        tag("p.lead", *prose(report.verdict.text), " ", tag("a.faint", "What to do", href="#verdict")),
        tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())),
    )


def _error(report: JobReport) -> Iterator[Child]:
    rows = error_rows(report.error)
    if rows:
        yield tag("pre", "\n".join([rows[0][1], *(f"{label}: {text}" for label, text in rows[1:])]))


def _metrics(report: JobReport) -> Iterator[Child]:
    return curves.metrics_section(compared([report.metrics]))


def _timeline(report: JobReport) -> Iterator[Child]:
    yield charts.legend({phase: seconds for phase, seconds in report.seconds.items() if seconds})
    left_out = report.attempts[0].number - 1
    if left_out:
        yield tag("p.faint", f"This report leaves out the first {counted(left_out, 'attempt')}.")
    for attempt in report.attempts:
        length = duration(attempt.ended - attempt.began)
        title = f"Attempt {attempt.number}", tag("span.faint", f" · {_clock(attempt.began)} · {length}")
        body = [
            tag("p", *prose(attempt.reason)) if attempt.reason else None,
            charts.attempt_chart(attempt) if attempt.nodes else tag("p.faint", "No node has started."),
        ]
        is_recent = attempt.number > report.attempts[-1].number - _ATTEMPTS_UNFOLDED
        yield tag("details", tag("summary", *title), *body, **({"open": ""} if is_recent else {}))


def _data(report: JobReport) -> Iterator[Child]:
    data = report.data
    if not data:
        return
    text = (
        f"The pipeline read {counted(data.rows, 'row')}. "
        f"The script waited for them for {duration(data.waited)}, {data.waiting:.0%} of its time."
    )
    yield tag("p", text)
    rows = []
    for stage in data.stages:
        is_limit = stage == data.limit
        name = tag("span", tag("strong", stage.name), tag("span.faint", " · the limit")) if is_limit else stage.name
        milliseconds = f"{1000 * stage.seconds / stage.rows:,.3f}" if stage.rows else ""
        busy = _labelled_meter(stage.busy, "starved" if is_limit else "running")
        rows.append((name, stage.kind, f"{stage.rows:,}", milliseconds, str(stage.workers), busy))
    yield table(("Stage", "Kind", "Rows", "ms a row", "Workers", "Busy"), rows, numbers=(2, 3, 4, 5))


def _labelled_meter(share: float, kind: str) -> Element:
    return tag("span", charts.meter(share, kind), tag("span.figure", f"{share:.0%}"))


def _ranks(report: JobReport) -> Iterator[Child]:
    attempt = next((attempt for attempt in reversed(report.attempts) if len(attempt.ranks) > 1), None)
    if attempt is None or not any(rank.seconds for rank in attempt.ranks):
        return
    which = f"In attempt {attempt.number}. " if len(report.attempts) > 1 else ""
    if len(attempt.ranks) <= 2 * _RANKS_SHOWN:
        yield tag("p.faint", which) if which else None
        yield _rank_table(attempt, attempt.ranks)
        return
    notable = sorted(attempt.ranks, key=lambda r: (r.rank != attempt.failed_rank, -(r.waiting or 0), r.at_barriers))
    yield tag("p.faint", f"{which}Any that failed, then those that waited most for data and least at barriers.")
    yield _rank_table(attempt, notable[:_RANKS_SHOWN])
    yield tag("details", tag("summary", f"All {len(notable):,} ranks"), _rank_table(attempt, attempt.ranks))


def _rank_table(attempt: AttemptReport, ranks: list[RankReport]) -> Element:
    """Make a table of `ranks`, leaving out the columns that are empty."""
    hosts = {rank.rank: node.host for node in attempt.nodes for rank in node.ranks}
    rows = [
        {
            "Rank": str(rank.rank),
            "Host": hosts[rank.rank],
            "Exit code": "" if rank.exit_code is None else str(rank.exit_code),
            "Ran for": duration(rank.seconds),
            "At barriers": duration(rank.at_barriers) if rank.at_barriers else "",
            "Copying": duration(rank.copying) if rank.copying else "",
            "Rows": "" if rank.rows is None else f"{rank.rows:,}",
            "Waited for data": "" if rank.waiting is None else f"{rank.waiting:.0%}",
            "Limit": rank.limit or "",
        }
        for rank in ranks
    ]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    numbers = [at for at, heading in enumerate(headings) if heading not in ("Host", "Limit")]
    return table(headings, ([row[heading] for heading in headings] for row in rows), numbers)


def _cache(report: JobReport) -> Iterator[Child]:
    rows = []
    for when, use in (("While staging", report.cache.staging), ("While running", report.cache.running)):
        if use.cached or use.downloaded:
            hits = _labelled_meter(use.cached / (use.cached + use.downloaded), "staging")
            rows.append((when, format_size(use.cached), format_size(use.downloaded), hits))
    if rows:
        yield table(("", "From the cache", "Downloaded", "Hits"), rows, numbers=(1, 2, 3))
    else:
        yield tag("p.faint", "Nothing was read through the cache, which serves only datasets in a bucket.")


def _outputs(report: JobReport) -> Iterator[Child]:
    files = sorted(report.outputs, key=lambda file: -file.size)
    if not files:
        yield tag("p.faint", "No file is stored.")
    else:
        folders = list(dict.fromkeys(file.folder for file in files))
        some = f" These are the {_FILES_SHOWN} largest; `--json` lists all." if len(files) > _FILES_SHOWN else ""
        total = f"{counted(len(files), 'file')}, {format_size(sum(file.size for file in files))}, in "
        yield tag("p", total, tag("code", ", ".join(folders[:5])), ".", *prose(some))
        rows = [(file.name, format_size(file.size), tag("code", file.sha256[:12])) for file in files[:_FILES_SHOWN]]
        yield table(("File", "Size", "SHA-256"), rows, numbers=(1, 2))
    if report.unsaved:
        yield tag("h3.failed", f"{counted(len(report.unsaved), 'file')} not stored")
        yield tag("ul", *(tag("li", path) for path in report.unsaved[:_FILES_SHOWN]))


def _warnings(report: JobReport) -> Iterator[Child]:
    if report.warnings:
        yield tag("ul", *(tag("li", *prose(warning)) for warning in report.warnings))


def _log(report: JobReport) -> Iterator[Child]:
    if not report.log:
        yield tag("p.faint", "The log is empty.")
        return
    ranks = {line.rank for line in report.log} - {None}
    several = any(len(attempt.ranks) > 1 for attempt in report.attempts)
    whose = f" of rank {min(filter(None, ranks), default=0)}" if several and len(ranks) == 1 else ""
    text = f"The end of the log{whose} in attempt {report.log[0].attempt}."
    yield tag("p.faint", *prose(f"{text} `mslaunch logs {report.id}` has all."))
    parts: list[Child] = []
    for line in report.log:
        label = "mslaunch: "
        if line.rank is not None:
            label = rank_label(line.rank) if len(ranks) > 1 else ""
        parts += [tag("span.faint", label), f"{line.text}\n"]
    yield tag("div.log", tag("pre", *parts), tabindex="0")


def _verdict(report: JobReport) -> Iterator[Child]:
    verdict = report.verdict
    advice = tag("p", *prose(verdict.advice)) if verdict.advice else None
    also = [
        tag("p", tag("b", "Also: "), *prose(finding.text), " ", tag("span.faint", *prose(finding.advice)))
        for finding in report.findings
    ]
    yield tag(f"div.verdict.{verdict.kind}", tag("p", tag("strong", *prose(verdict.text))), advice, *also)


def _clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))
