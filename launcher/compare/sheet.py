"""The contact sheet of a comparison: the first pictures of each engine, one row above the other."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

from mslaunch.launcher.compare.sampling import COUNT, EXAMPLE_SIDE, EXAMPLES, MAXIMUM, MEAN, MINIMUM, Sample
from mslaunch.pipeline.preview.fonts import Typesetter
from mslaunch.pipeline.preview.pixels import as_picture
from mslaunch.pipeline.preview.sheet import BACKGROUND, FAINT_TEXT, GAP, LINE, TEXT

_MOST_COLUMNS = 3
_STEP = EXAMPLE_SIDE + GAP
_STRIP_HEIGHT = _STEP + 3 * LINE


def draw_sheet(samples: dict[str, Sample]) -> Image.Image | None:
    """`samples` are by their engines' titles. Returns None if no column holds pictures."""
    pictures = {title: _pictures(sample) for title, sample in samples.items()}
    names = list(dict.fromkeys(name for found in pictures.values() for name in found))[:_MOST_COLUMNS]
    strips = [(name, title) for name in names for title in samples if name in pictures[title]]
    if not strips:
        return None
    sheet = Image.new("RGB", (GAP + EXAMPLES * _STEP, GAP + len(strips) * _STRIP_HEIGHT), BACKGROUND)
    pen, typesetter = ImageDraw.Draw(sheet), Typesetter()
    for number, (name, title) in enumerate(strips):
        top, sample = GAP + number * _STRIP_HEIGHT, samples[title]
        pen.text((GAP, top), typesetter.fitted(f"{name} under {title}", sheet.width), TEXT, typesetter.font)
        for row, picture in pictures[title][name].items():
            left, statistics = GAP + row * _STEP, sample.columns[name].statistics[row]
            sheet.paste(_fitted(picture), (left, top + LINE))
            # Each picture is stretched to be visible, so its true range is written below it.
            captions = (
                (_labels(sample, row), TEXT),
                (f"{statistics[MINIMUM]:.3g} to {statistics[MAXIMUM]:.3g}", FAINT_TEXT),
            )
            for line, (text, ink) in enumerate(captions, 1):
                place = left, top + EXAMPLE_SIDE + line * LINE + 2
                pen.text(place, typesetter.fitted(text, EXAMPLE_SIDE), ink, typesetter.font)
    return sheet


def _pictures(sample: Sample) -> dict[str, dict[int, np.ndarray]]:
    found: dict[str, dict[int, np.ndarray]] = {}
    for name, column in sample.columns.items():
        low, high = min(row[MINIMUM] for row in column.statistics), max(row[MAXIMUM] for row in column.statistics)
        for row, example in enumerate(map(np.array, column.examples)):
            # One scale for the whole column keeps a dark picture dark and a bright one bright.
            pixels = (example - low) / ((high - low) or 1) if example.dtype.kind == "f" else example
            picture = as_picture(name, pixels, None, may_be_mask=bool(found))
            if picture is not None:
                found.setdefault(name, {})[row] = picture
    return found


def _fitted(picture: np.ndarray) -> Image.Image:
    height, width = (max(1, side * EXAMPLE_SIDE // max(picture.shape[:2])) for side in picture.shape[:2])
    return Image.fromarray(picture).resize((width, height), Image.Resampling.NEAREST)


def _labels(sample: Sample, row: int) -> str:
    """The row's single numbers, with the class's name where the dataset has a table of them."""
    names: dict[float, str] = {number: name for name, number in sample.classes.items() if isinstance(number, int)}
    words = []
    for name, column in sample.columns.items():
        value = column.statistics[row][MEAN]
        if column.statistics[row][COUNT] == 1:
            words.append(f"{name} {value:g}" + (f" ({names[value]})" if name == "label" and value in names else ""))
    return ", ".join(words)
