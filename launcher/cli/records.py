"""The commands that work on datasets: convert and inspect."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import click

from mslaunch.launcher.cli.options import as_json, complete_path
from mslaunch.storage.base.settings import format_size
from mslaunch.storage.status.progress import progress_bar

FORMATS = ("images", "cifar10", "cifar100", "mnist", "csv", "tfrecord", "mindrecord")
SHOWN_VALUES = 8


def _source_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--compression", type=click.Choice(["GZIP", "ZLIB"], case_sensitive=False), help="Of TFRecord."),
        encoding_option("Of a CSV file or --labels."),
        click.option("--delimiter", callback=_one_character, help="A CSV file's separator. By default it is found."),
        click.option(
            "--labels",
            metavar="FILE",
            shell_complete=complete_path,
            help="For images: lines of a folder's name and its label.",
        ),
        click.option("--format", "kind", type=click.Choice(FORMATS), help="By default it is told from the file names."),
    ):
        command = option(command)
    return command


def encoding_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--encoding", default="utf-8", callback=_known_encoding, help=help)


def _known_encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding. Give one such as utf-8, gbk or utf-16.") from None
    return name


def _one_character(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text == r"\t" else text
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter(r"Give one character, or \t for a tab.")
    return text


def _guess_format(source: str) -> str:
    from mslaunch.pipeline.preview.open_dataset import guess_format

    kind = guess_format(source)
    if kind not in FORMATS:
        raise click.ClickException(
            f"{source} looks like the format {kind!r}, which this command cannot read. "
            "`mslaunch preview` draws it, and `Dataset.save` converts it. If it is something else, give --format."
        )
    return kind


@click.command()
@click.argument("source", shell_complete=complete_path)
@click.argument("destination", shell_complete=complete_path)
@_source_options
@click.option("--shards", type=click.IntRange(1, 1000), default=1, help="How many files to write.")
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
@as_json
def convert(
    source: str, destination: str, kind: str | None, shards: int, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Convert a dataset to MindRecord, with checksums and with sizes that suit a bucket.

    SOURCE is a folder of class folders, CIFAR or MNIST, a CSV file, or TFRecord or MindRecord files. DESTINATION is the
    file to write. Both may be URLs.

    \b
    Examples:
      mslaunch convert ./imagenet/train s3://data/records/train.mindrecord --shards 8
      mslaunch convert table.csv table.mindrecord --encoding gbk
    """
    from mslaunch.pipeline.convert import detect
    from mslaunch.pipeline.mindrecord import FileWriter

    written = []
    for conversion in list(detect.open_format("convert", kind or _guess_format(source), source, **options)):
        name = destination + conversion.suffix
        writer = FileWriter(name, shards, overwrite)
        header_size, page_size = conversion.sizes_for_a_bucket(shards, name)
        writer.set_header_size(header_size)
        writer.set_page_size(page_size)
        with progress_bar("Converting", conversion.count, shown=True, rows=True) as progress:
            conversion.write(writer, progress)
        written.append({"name": name, "rows": conversion.count, "files": shards})
        if not as_json:
            files = f"{name}* in {shards} files" if shards > 1 else name
            click.echo(f"Wrote {conversion.count:,} rows to {files}.")
    if as_json:
        click.echo(json.dumps(written))


def _brief(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if getattr(value, "ndim", 0):
        return f"<{value.dtype} {list(value.shape)}: {value.ravel()[:SHOWN_VALUES].tolist()}>"
    value = value.item() if hasattr(value, "item") else value
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _describe(conversion: Any, samples: int, verify: bool) -> dict[str, Any]:
    rows = iter(conversion.rows)
    shown = [{name: _brief(value) for name, value in row.items()} for row in islice(rows, samples)]
    if verify:
        with progress_bar("Verifying", conversion.count, shown=True, rows=True) as progress:
            progress(len(shown))
            while count := sum(1 for _ in islice(rows, 256)):
                progress(count)
    return {"rows": conversion.count, "schema": conversion.schema, "index": list(conversion.index), "samples": shown}


@click.command()
@click.argument("path", shell_complete=complete_path)
@_source_options
@click.option("-n", "--samples", type=click.IntRange(0), default=3, help="How many rows to show.")
@click.option("--verify", is_flag=True, help="Read every row, and check it against its checksum if it has one.")
@as_json
def inspect(path: str, kind: str | None, samples: int, verify: bool, as_json: bool, **options: Any) -> None:
    """Show a dataset's schema, counts and first rows. It takes all that `convert` takes.

    \b
    Examples:
      mslaunch inspect s3://data/records
      mslaunch inspect train.mindrecord --verify --json
    """
    from mslaunch.pipeline.convert import detect

    kind = kind or _guess_format(path)
    conversion = next(iter(detect.open_format("inspect", kind, path, **options)))
    facts = {"format": kind, **_describe(conversion, samples, verify), "files": conversion.files, "verified": verify}
    if as_json:
        click.echo(json.dumps(facts))
        return
    click.echo(f"{kind}, {facts['rows']:,} rows")
    for file in conversion.files:
        sizes = f"{format_size(file['size'])} of which {format_size(file['padding'])} is padding"
        sums = "checksums" if file["checksums"] else "no checksums"
        click.echo(f"  {file['url']!r}: {file['rows']:,} rows, {sizes}, format {file['version']}, {sums}")
    click.echo("Fields:")
    for name, field in conversion.schema.items():
        indexed = " (indexed)" if name in conversion.index else ""
        click.echo(f"  {name}: {field['type']}{field.get('shape', '')}{indexed}")
    for number, row in enumerate(facts["samples"]):
        click.echo(f"Row {number}: " + ", ".join(f"{name}={value!r:.100}" for name, value in row.items()))
    if verify:
        has_sums = kind == "tfrecord" or (conversion.files and all(file["checksums"] for file in conversion.files))
        click.echo(f"Every row can be read{' and matches its checksum' if has_sums else '; there are no checksums'}.")
