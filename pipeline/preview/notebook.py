"""A dataset as HTML: its chain, size and first rows."""

import base64
import io
import threading
from html import escape

from mslaunch.pipeline.datasets import describe
from mslaunch.pipeline.datasets.dataset import Dataset
from mslaunch.pipeline.datasets.iterators import seeds_for
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.run import RunState, Stopped
from mslaunch.pipeline.preview import views
from mslaunch.pipeline.preview.first_rows import first_samples, harmless_part
from mslaunch.pipeline.preview.sheet import with_boxes
from mslaunch.pipeline.preview.views import Cell, RowView

ROWS = 5
SIDE = 112
SECONDS = 3.0


def as_html(dataset: Dataset) -> str:
    plan = dataset._plan()
    calls = " &rarr; ".join(f"<code>{escape(call)}</code>" for call in describe.calls(plan))
    facts = describe.summary(plan, dataset._known_size())
    part, stop = harmless_part(plan)
    rows, notes = _first_rows(part) if part else ([], [])
    if part and rows and describe.is_batched(part):
        notes.insert(0, "Rows are shown singly, out of their batches.")
    if part and stop:
        notes.append(f"These rows are as they are before {describe.call(stop)}, which is not run for display.")
    elif not part:
        notes.append("No rows are shown: your own code makes or picks them, and it is not run for display.")
    # The classes keep Jupyter from taking what stands between two dollar signs for mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{calls}<br>{escape(facts)}</p>{_table(rows)}'
        + "".join(f"<p><small>{escape(note)}</small></p>" for note in notes)
        + "</div>"
    )


def _first_rows(part: Node) -> tuple[list[RowView], list[str]]:
    rows, notes, run = [], [], RunState()
    deadline = threading.Timer(SECONDS, run.close)
    deadline.name = "mslaunch-deadline"  # so that closing does not wait for a read that hangs
    deadline.start()
    try:
        for sample in first_samples(run, part, seeds_for(part).for_epoch(0), ROWS):
            rows.append(views.after(part, sample, SIDE))
    except Stopped:
        notes.append(f"Stopped reading after {SECONDS:g} s.")
    except Exception as error:
        notes.append(f"The rows cannot be read: {views.explain(error)}")
    finally:
        deadline.cancel()
        run.close()
    return rows[:ROWS], notes + list(dict.fromkeys(row.problem for row in rows if row.problem))


def _table(rows: list[RowView]) -> str:
    rows = [row for row in rows if row.cells]
    if not rows:
        return ""
    columns = list(rows[0].cells.items())[: describe.MOST_NAMES]
    head = "".join(
        f"<th>{escape(describe.printable(name))}<br><small>{cell.form}</small></th>" for name, cell in columns
    )
    body = "".join(f"<tr>{''.join(f'<td>{_cell(row.cells[name])}</td>' for name, _ in columns)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cell(cell: Cell) -> str:
    if not cell.thumbnail:
        return escape(cell.text)
    file = io.BytesIO()
    with_boxes(cell).save(file, "JPEG", quality=90, subsampling=0)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img src="{source}" alt="{escape(cell.text)}"><br><small>{escape(cell.text)}</small>'
