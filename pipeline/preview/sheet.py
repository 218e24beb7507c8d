"""The contact sheet: a card for each row, with its pictures before and after the pipeline."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from PIL import Image, ImageDraw

from mslaunch.pipeline.datasets import describe
from mslaunch.pipeline.datasets.dataset import Dataset
from mslaunch.pipeline.engine.nodes.map import Map
from mslaunch.pipeline.engine.run import RunState, Seeds
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.preview import views
from mslaunch.pipeline.preview.first_rows import first_samples, harmless_part
from mslaunch.pipeline.preview.fonts import Typesetter
from mslaunch.pipeline.preview.pixels import colour
from mslaunch.pipeline.preview.views import Cell, RowView

SIDE, LINE, GAP, PADDING = 224, 18, 14, 8
MOST_WIDTH = 1500
MOST_PICTURES = 3  # of one row, before and again after
BACKGROUND, CARD, PICTURE_BACKGROUND = "#eef0f3", "#ffffff", "#dfe2e7"
TEXT, FAINT_TEXT, WARNING_TEXT = "#16181d", "#5d6573", "#c01c28"


class Card(NamedTuple):
    place: str
    views: dict[str, RowView]  # "before", and "after" where the pipeline changes rows

    @property
    def problem(self) -> str:
        return next((view.problem for view in self.views.values() if view.problem), "")


def cards_of(dataset: Dataset, count: int, seed: int, names: Mapping[int, str] | None) -> tuple[list[Card], list[str]]:
    """The first rows, and what their reader should be told."""
    part, stop = harmless_part(dataset._plan())
    if part is None:
        raise DataError(
            "This pipeline's rows come from your own code, which a preview does not run. "
            "Try `mslaunch check --compare`."
        )
    notes = [f"The pipeline is shown up to {describe.call(stop)}, which keeps a state from row to row."] if stop else []
    changes = any(isinstance(node, Map) and not node.implied for node in part.walk())
    cards = []
    with closing(RunState()) as run:
        for sample in first_samples(run, part, Seeds(seed, seed, True).for_epoch(0), count):
            shown = {"before": views.before(sample, SIDE, names)}
            if changes:
                shown["after"] = views.after(part, sample, SIDE, names)
            elif sample.error and not shown["before"].problem:
                shown["before"] = shown["before"]._replace(problem=views.explain(sample.error))
            cards.append(Card(describe.printable(describe.without_password(sample.before[0].place)), shown))
    if not cards:
        raise DataError("This dataset has no rows. Check its path and its filters.")
    if not any(_pictures(view) or view.problem for card in cards for view in card.views.values()):
        raise DataError(f"None of the columns ({describe.listed(part.columns)}) holds images. Try `mslaunch inspect`.")
    return cards[:count], notes


def draw_sheet(dataset: Dataset, cards: Sequence[Card], typesetter: Typesetter, notes: Sequence[str]) -> Image.Image:
    # How many pictures each half of a card has room for.
    slots = {title: max(1, *(len(_pictures(card.views[title])) for card in cards)) for title in cards[0].views}
    drawn = [_draw_card(card, slots, typesetter) for card in cards]
    step = drawn[0].width + GAP
    across = max(1, min(len(cards), (MOST_WIDTH - GAP) // step))
    width = max(across * step + GAP, 640)
    heading = [
        (line, ink)
        for text, ink in [*_heading(dataset, cards), *((note, WARNING_TEXT) for note in notes)]
        for line in typesetter.wrapped(text, width - 2 * GAP)
    ]
    top, down = 2 * GAP + LINE * len(heading), drawn[0].height + GAP
    sheet = Image.new("RGB", (width, top + -(-len(cards) // across) * down), BACKGROUND)
    for number, (line, ink) in enumerate(heading):
        ImageDraw.Draw(sheet).text((GAP, GAP + number * LINE), line, ink, typesetter.font)
    for number, card in enumerate(drawn):
        sheet.paste(card, (GAP + number % across * step, top + number // across * down))
    return sheet


def _heading(dataset: Dataset, cards: Sequence[Card]) -> list[tuple[str, str]]:
    plan = dataset._plan()
    lines = [(f"{'  >  '.join(describe.calls(plan))}:  {describe.size(plan, dataset._known_size())}", TEXT)]
    for title, half in zip(cards[0].views, ("A row before (left)", "A row after (right)")):
        cells = next((card.views[title].cells for card in cards if card.views[title].cells), {})
        forms = ";  ".join(f"{describe.printable(name)}: {cell.form}" for name, cell in cells.items())
        lines.append((f"{half if len(cards[0].views) > 1 else 'A row'}:  {forms}", FAINT_TEXT))
    return lines


def _pictures(view: RowView) -> list[Cell]:
    return [cell for cell in view.cells.values() if cell.thumbnail][:MOST_PICTURES]


def caption(view: RowView) -> str:
    """The labels; failing those, the other columns."""
    words = {name: cell for name, cell in view.cells.items() if not cell.thumbnail}
    boxes = Counter(box.name for cell in _pictures(view) for box in cell.boxes if box.name)
    if boxes:
        return ", ".join(f"{name} ×{count}" if count > 1 else name for name, count in boxes.items())
    labels = [cell.text for cell in words.values() if cell.is_label]
    return ", ".join(labels or (f"{describe.printable(name)}: {cell.text}" for name, cell in words.items()))


def _draw_card(card: Card, slots: Mapping[str, int], typesetter: Typesetter) -> Image.Image:
    step = SIDE + PADDING
    image = Image.new("RGB", (PADDING + step * sum(slots.values()), SIDE + 3 * LINE + 2 * PADDING + 2), CARD)
    pen, font, left, below = ImageDraw.Draw(image), typesetter.font, PADDING, PADDING + SIDE + 4
    for title, view in card.views.items():
        width = step * slots[title] - PADDING
        for number, cell in enumerate(_pictures(view)):
            x, picture = left + number * step, with_boxes(cell, typesetter)
            pen.rectangle((x, PADDING, x + SIDE - 1, PADDING + SIDE - 1), PICTURE_BACKGROUND)
            image.paste(picture, (x + (SIDE - picture.width) // 2, PADDING + (SIDE - picture.height) // 2))
            pen.text((x, below + LINE), typesetter.fitted(cell.text, SIDE), FAINT_TEXT, font)
        pen.text((left, below), typesetter.fitted(caption(view), width), TEXT, font)
        if view.problem:
            lines = typesetter.wrapped(view.problem, width - PADDING)[: SIDE // LINE]
            pen.rectangle((left, PADDING, left + width - 1, PADDING + len(lines) * LINE + 4), "#fde7e9")
            for number, line in enumerate(lines):
                pen.text((left + 4, PADDING + 3 + number * LINE), line, WARNING_TEXT, font)
        left += width + PADDING
    place = re.sub(r"^row \d+ \((.*)\)$", r"\1", card.place)
    place = re.sub(r"\S*/(?=[^/]+/[^/]+$)", "", place)  # a file's folder and name are enough
    pen.text((PADDING, below + 2 * LINE), typesetter.fitted(place, image.width - 2 * PADDING, True), FAINT_TEXT, font)
    return image


def with_boxes(cell: Cell, typesetter: Typesetter | None = None) -> Image.Image:
    """Without `typesetter`, the boxes go unnamed."""
    picture = cell.thumbnail.copy()
    pen = ImageDraw.Draw(picture)
    for box in cell.boxes:
        pen.rectangle(box.corners, outline=colour(box.number), width=2)
    tags: list[tuple[float, float, float]] = []
    for box in cell.boxes:
        if typesetter and box.name and box.corners[0] < picture.width and box.corners[1] < picture.height:
            name = typesetter.fitted(box.name, SIDE / 2)
            width = typesetter.font.getlength(name) + 4
            x, y = max(0, min(box.corners[0], picture.width - width)), max(0, box.corners[1] - LINE + 4)
            while any(x < right and left < x + width and abs(y - top) < LINE - 2 for left, right, top in tags):
                y += LINE - 2
            if y > max(box.corners[3], LINE):  # no room for its name, but the caption still counts it
                continue
            tags.append((x, x + width, y))
            pen.rectangle((x, y, x + width, y + LINE - 3), colour(box.number))
            pen.text((x + 2, y + LINE / 2 - 1), name, "black", typesetter.font, anchor="lm")
    return picture
