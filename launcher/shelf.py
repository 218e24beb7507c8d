"""Small documents in a folder or bucket, where "not there yet" is an ordinary answer and an outage is an error."""

from mslaunch.storage import files

put = files.write_bytes


def get(url: str) -> bytes | None:
    try:
        return files.read_bytes(url)
    except FileNotFoundError:
        return None


def names(folder: str) -> dict[str, str]:
    """What is directly in `folder`, each with something that changes when it is rewritten."""
    try:
        return {entry.key.rstrip("/"): f"{entry.etag} {entry.modified}" for entry in files.ls(f"{folder}/")}
    except FileNotFoundError:
        return {}
