"""Draws an attempt in HTML and CSS: a timeline with a bar for each rank, and the throughput on the same time axis."""

import math
from xml.etree.ElementTree import Element

from mslaunch.backports import strict_zip
from mslaunch.launcher.records.text import duration
from mslaunch.launcher.report.figures import AttemptReport, Interval, NodeReport, RankReport
from mslaunch.launcher.report.markup import Child, tag

_TIMELINE_PIXELS, _BAR_PIXELS, _LABEL_PIXELS = 512, 22, 16
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 43200, 86400)
_MOST_TICKS = 6


def legend(seconds: dict[str, float]) -> Element:
    return tag("p.legend", *(tag("span", tag(f"i.{phase}"), _phase_words(phase, seconds[phase])) for phase in seconds))


def _phase_words(phase: str, seconds: float) -> str:
    return f"{'waiting for nodes' if phase == 'waiting' else phase} {duration(seconds)}"


def meter(share: float, kind: str = "starved") -> Element:
    return tag("span.meter", tag(f"i.{kind}", style=f"width:{share:.1%}"))


def rate(rows_per_second: float) -> str:
    return f"{rows_per_second:,.{1 if rows_per_second < 10 else 0}f}"


def attempt_chart(attempt: AttemptReport) -> Element:
    ranks = attempt.ranks
    height = max(1, min(_BAR_PIXELS, _TIMELINE_PIXELS // len(ranks)))
    # Where bars are thinner than a label, only every second, fourth or eighth rank gets one.
    label_every = 2 ** max(0, math.ceil(math.log2(_LABEL_PIXELS / height)))
    measured = any(rank.waiting is not None for rank in ranks)
    rows = []
    for node in attempt.nodes:
        for rank in node.ranks:
            label = f"rank {rank.rank}" if rank.rank % label_every == 0 else None
            waiting = _waiting(rank, labelled=label_every == 1)
            rows.append(_row("rank", label, _bars(attempt, node, rank), waiting, title=_describe(node, rank)))
    return tag(
        "figure.chart.measured" if measured else "figure.chart",
        _row("heads", None, [], ["waited for data"]) if measured else None,
        tag("div.ranks.thin" if height < 6 else "div.ranks", *rows, style=f"--rank:{height}px"),
        *_throughput(attempt),
        _row("axis", None, _ticks(attempt), []),
    )


def _row(kind: str, label: Child, track: list[Element], side: list[Child], **attributes: str) -> Element:
    cells = tag("span.label", label), tag("div.track", *track), tag("div.side", *side)
    return tag(f"div.row.{kind}", *cells, **attributes)


def _along(attempt: AttemptReport, moment: float) -> float:
    """Place a moment on the time axis, from 0 at the attempt's start to 1 at its end."""
    return min(1, max(0, (moment - attempt.began) / max(attempt.ended - attempt.began, 1e-3)))


def _placed(attempt: AttemptReport, began: float, ended: float) -> str:
    return f"left:{_along(attempt, began):.2%};width:{_along(attempt, ended) - _along(attempt, began):.2%}"


def _bars(attempt: AttemptReport, node: NodeReport, rank: RankReport) -> list[Element]:
    """Draw the node's phases for one rank. If the rank exits before the node's other ranks do, a gap shows that."""
    bars = [tag("i.queued", style=_placed(attempt, attempt.began, node.phases[0].began))]
    exited = next((span.began + rank.seconds for span in node.phases if span.phase == "running"), math.inf)
    for span in node.phases:
        ended = min(span.ended, exited) if span.phase in ("running", "stopping") else span.ended
        if ended > span.began:
            bars.append(tag(f"i.{span.phase}", style=_placed(attempt, span.began, ended)))
    if rank.rank == attempt.failed_rank:
        bars.append(tag("b.failure", "✕", style=f"left:{_along(attempt, exited):.2%}"))
    return bars


def _waiting(rank: RankReport, labelled: bool) -> list[Child]:
    if rank.waiting is None:
        return []
    return [meter(rank.waiting), tag("span.figure", f"{rank.waiting:.0%}") if labelled else None]


def _describe(node: NodeReport, rank: RankReport) -> str:
    phases = ", ".join(_phase_words(span.phase, span.ended - span.began) for span in node.phases)
    waited = "" if rank.waiting is None else f"; waited for data {rank.waiting:.0%}"
    ending = "" if rank.exit_code is None else f"; exited {rank.exit_code}"
    return f"Rank {rank.rank} on {node.host}: {phases}{waited}{ending}"


def _throughput(attempt: AttemptReport) -> list[Element]:
    if not attempt.throughput:
        return []
    peak = max(interval.rows_per_second for interval in attempt.throughput)

    def columns(kind: str, heights: list[float]) -> list[Element]:
        return [
            tag(f"i.{kind}", style=f"{_placed(attempt, at.began, at.ended)};height:{height:.1%}", title=_figures(at))
            for at, height in strict_zip(attempt.throughput, heights)
        ]

    rates = columns("running", [interval.rows_per_second / (peak or 1) for interval in attempt.throughput])
    waits = columns("starved", [interval.waiting for interval in attempt.throughput])
    return [
        _row("columns", rate(peak), [tag("span.title", "rows a second, all ranks"), *rates], []),
        _row("columns.low", "100%", [tag("span.title", "waiting for data"), *waits], []),
    ]


def _figures(interval: Interval) -> str:
    return f"{rate(interval.rows_per_second)} rows a second, waiting {interval.waiting:.0%}"


def _ticks(attempt: AttemptReport) -> list[Element]:
    length = attempt.ended - attempt.began
    days = 86400 * math.ceil(length / 86400 / _MOST_TICKS)
    step = next((step for step in _TICK_SECONDS if length / step <= _MOST_TICKS), days)
    unit, name = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "min")) if step >= pair[0]), (1, "s"))
    moments = (number * step for number in range(int(length / step) + 1))
    return [
        tag("span", f"{moment / unit:g} {name}", style=f"left:{_along(attempt, attempt.began + moment):.2%}")
        for moment in moments
    ]
