"""`mslaunch preview`."""

from __future__ import annotations

import io
import json
import sys

import click

from mslaunch import storage
from mslaunch.launcher.cli.options import as_json, complete_path
from mslaunch.launcher.cli.records import FORMATS, encoding_option
from mslaunch.launcher.records.text import counted

MOST_ROWS = 200


def _png(context: click.Context, option: click.Parameter, name: str) -> str:
    if not name.lower().endswith(".png"):
        raise click.BadParameter("The sheet is a PNG file, so its name must end in .png.")
    return name


@click.command()
@click.argument("source", shell_complete=complete_path)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="preview.png",
    show_default=True,
    callback=_png,
    shell_complete=complete_path,
    help="The PNG file or URL to write.",
)
@click.option("-n", "--samples", type=click.IntRange(1, MOST_ROWS), default=12, help="How many rows to show.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Another seed gives other rows and draws.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["pipeline", "coco", "voc", *(kind for kind in FORMATS if kind != "csv")]),
    help="By default it is told from the file names.",
)
@click.option("--images", metavar="DIR", shell_complete=complete_path, help="The folder of a COCO file's images.")
@click.option("--labels", metavar="FILE", shell_complete=complete_path, help="Lines of a class's name and its label.")
@encoding_option("Of --labels.")
@click.option("--font", metavar="FILE", shell_complete=complete_path, help="A font that has the names' characters.")
@as_json
def preview(
    source: str,
    output: str,
    samples: int,
    seed: int,
    kind: str | None,
    images: str | None,
    labels: str | None,
    encoding: str,
    font: str | None,
    as_json: bool,
) -> None:
    """Draw a dataset's images, labels and boxes on one sheet; for a pipeline, before and after it.

    SOURCE is a folder of images, MindRecord or TFRecord files, COCO, VOC, CIFAR or MNIST, or the JSON that
    `ds.serialize` wrote. It may be a URL. A row with a problem is marked on the sheet, and the exit code is then 1.

    A saved pipeline is drawn up to its first function of your own. Boxes come from a column such as `bbox`, as x, y,
    width and height. Key points and outlines are not drawn.

    \b
    Examples:
      mslaunch preview s3://data/imagenet/train
      mslaunch preview pipeline.json -n 24 -o augmented.png
      mslaunch preview instances_val2017.json --images val2017
    """
    from mslaunch.pipeline.convert.images import read_label_map
    from mslaunch.pipeline.preview import open_dataset, sheet
    from mslaunch.pipeline.preview.fonts import Typesetter

    typesetter = Typesetter(font)
    names = {number: name for name, number in read_label_map(labels, encoding).items()} if labels else None
    kind = kind or open_dataset.guess_format(source)
    dataset, notes = open_dataset.open_dataset(kind, source, images)
    cards, left_out = sheet.cards_of(dataset, samples, seed, names)
    notes += left_out
    png = io.BytesIO()
    sheet.draw_sheet(dataset, cards, typesetter, notes).save(png, "PNG", compress_level=3)
    with storage.open(output, "wb") as file:
        file.write(png.getvalue())
    if typesetter.missing:
        notes.append(
            f"The font lacks characters such as {min(typesetter.missing)!r}, so they are written as codes. "
            "Give --font FILE, or install one: `apt install fonts-wqy-microhei` has Chinese."
        )
    problems = [f"{card.place}: {card.problem}" for card in cards if card.problem]
    for warning in [*notes, *problems]:
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        rows = [
            {"source": card.place, "problem": card.problem or None}
            | {title: {name: cell.text for name, cell in view.cells.items()} for title, view in card.views.items()}
            for card in cards
        ]
        click.echo(json.dumps({"file": output, "format": kind, "rows": rows, "warnings": notes}))
    else:
        click.echo(f"Drew {counted(len(cards), 'row')} of {source} ({kind}) in {output}.")
    sys.exit(1 if problems else 0)
