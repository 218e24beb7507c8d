"""Fills in `resume_args`: which of the restored files is the checkpoint that a script should go on from."""

from __future__ import annotations

import fnmatch
import posixpath
import re
import shlex
from collections.abc import Mapping

from mslaunch.launcher.agent.checkpoints import is_checkpoint
from mslaunch.launcher.spec import CHECKPOINT_PLACEHOLDER

_NOT_THE_MODEL = re.compile(r"(?<![a-z])(optim|optimi[sz]er|scheduler|scaler|rng|strategy)(?![a-z])", re.IGNORECASE)
_EXPORTED = re.compile(r"\.(mindir|air|onnx|gguf)$", re.IGNORECASE)
# These formats also hold data and results, so the name has to suggest a model.
_OTHER_MODEL = re.compile(
    r"(model|net|weight|param|ckpt|checkpoint|epoch|step|last|state).*\.(npz|h5|hdf5|pkl|bin|msgpack)$", re.IGNORECASE
)
_SIDE_COPY = re.compile(r"(?<![a-z])(best|ema)(?![a-z])|-network-|trainable_params|^opt[-_.]", re.IGNORECASE)
_SIDE_FOLDER = re.compile(r"/(checkpoint_(network|trainable)|best\w*|ema)/", re.IGNORECASE)
_OTHER_RANK = re.compile(r"(?<![a-z])(rank|device|card)[-_]?0*[1-9]|/(ckpt_|train_parallel)0*[1-9]\d*/", re.IGNORECASE)
_RANK_FOLDER = re.compile(r"/rank_\d+$")


def newest_checkpoint(restored: Mapping[str, float], pattern: str | None = None) -> str | None:
    """Choose among paths with their times. With a pattern, the newest file that matches it, of rank 0 if possible.

    Otherwise the first row that tells two checkpoints apart decides:

    | Chosen | Over |
    |---|---|
    | Any other | A copy beside the real one: the best so far, an average (EMA), or the weights alone |
    | Rank 0's | Another rank's |
    | The newer | The older |
    | The higher number in its name | The lower |

    A file such as `net-3.npz` counts only where there is no checkpoint in a framework's own format.
    An optimizer's file, a parallel strategy and an exported model are never chosen. If the chosen file's folder has a
    checkpoint with `resume` in its name, that one is taken: a toolkit keeps its whole state there.
    """

    def by_age(path: str) -> tuple[bool, float, list[int], str]:
        return not _OTHER_RANK.search(path), restored[path], list(map(int, re.findall(r"\d+", path))), path

    if pattern:
        return max((path for path in restored if fnmatch.fnmatchcase(path, f"*/{pattern}")), key=by_age, default=None)
    names = {path: posixpath.basename(path) for path in restored}
    usable = [path for path, name in names.items() if not _EXPORTED.search(name) and not _NOT_THE_MODEL.search(name)]
    models = [path for path in usable if is_checkpoint(names[path])]
    models = models or [path for path in usable if _OTHER_MODEL.search(names[path])]
    chosen = max(models, key=lambda path: (not _is_side_copy(path), by_age(path)), default=None)
    beside = [path for path in models if chosen and posixpath.dirname(path) == posixpath.dirname(chosen)]
    return max((path for path in beside if re.search(r"resume\.\w+$", path)), key=by_age, default=chosen)


def _is_side_copy(path: str) -> bool:
    return bool(_SIDE_COPY.search(posixpath.basename(path)) or _SIDE_FOLDER.search(path))


def resume_arguments(written: str | list[str], restored: Mapping[str, float]) -> list[str]:
    """The words to append. There are none unless every placeholder has a file, or, with no placeholder, one exists."""
    words = shlex.split(written) if isinstance(written, str) else written
    patterns = {match["pattern"] for word in words for match in CHECKPOINT_PLACEHOLDER.finditer(word)} or {None}
    chosen = {pattern: newest_checkpoint(restored, pattern) or "" for pattern in patterns}
    if not all(chosen.values()):
        return []

    def fill(match: re.Match[str]) -> str:
        path = chosen[match["pattern"]]
        return _RANK_FOLDER.sub("", posixpath.dirname(path)) if match["folder"] else path

    return [CHECKPOINT_PLACEHOLDER.sub(fill, word) for word in words]
