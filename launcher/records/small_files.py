"""Small documents in a folder or bucket, where "not there yet" is an ordinary answer and an outage is an error."""

from mslaunch.storage.files import operations


def put(url: str, data: bytes, endpoint: str | None) -> None:
    operations.write_bytes(url, data, endpoint=endpoint)


def get(url: str, endpoint: str | None) -> bytes | None:
    try:
        return operations.read_bytes(url, endpoint=endpoint)
    except FileNotFoundError:
        return None


def names(folder: str, endpoint: str | None) -> dict[str, str]:
    """What is directly in `folder`, each with something that changes when it is rewritten."""
    try:
        entries = operations.ls(f"{folder}/", endpoint=endpoint)
    except FileNotFoundError:
        return {}
    return {entry.key.rstrip("/"): f"{entry.etag} {entry.modified}" for entry in entries}
