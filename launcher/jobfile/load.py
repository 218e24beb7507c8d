"""From job.yaml to a checked JobSpec with absolute URLs. Every error gives the place and the fix."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Union, get_args

from pydantic import ValidationError

from mslaunch.launcher.backends import BACKENDS, backend_class
from mslaunch.launcher.base.shell_text import append_words
from mslaunch.launcher.errors import JobFileError
from mslaunch.launcher.jobfile.yaml_reader import Location, Quoted, YamlDocument, parse_document, read_document
from mslaunch.launcher.spec import JobSpec, Resources, Section, Storage, is_job_url

_EXPECTED = {
    "model_type": "this must be keys with values, each on its own line as `key: value`",
    "dict_type": "this must be keys with values, each on its own line as `key: value`",
    "list_type": "this must be a list, with `- ` before each entry",
    "string_type": "this must be text; put quotes around it",
}
_BELONGS_UNDER = {
    **dict.fromkeys(Resources.model_fields, "`resources:`"),
    **dict.fromkeys(Storage.model_fields, "`storage:`"),
    "image": "the back end's name, such as `docker:`",
}
# Each of these would pass for the name of a local folder.
_URL_TYPOS = {
    r"^[“”‘’]": "it has curly quotes. Remove them",
    r"(?i)^(s3|obs)(：|:(?!//[^/])|//)": "a bucket's URL starts with s3://BUCKET or obs://BUCKET, in ASCII",
    r"(?i)^job(：|:(?!//[^/]))": "a job's files are named job://ID/ or job://ID/PATH, in ASCII",
    r"(^|/)\$[A-Z_]+(/|$)": "variables are not expanded here. Write the value, or pass it with --set",
}
_MOST_MISTAKES = 20
JobSource = Union[str, os.PathLike[str], Mapping[str, Any]]


def load_job(
    job: JobSource,
    overrides: Mapping[str, Any] | None = None,
    arguments: Sequence[str] = (),
    sweep_keys: Collection[str] = (),
) -> JobSpec:
    """`job` is a job file, its folder, or its keys; `overrides` has dotted keys, as `--set` does.

    `arguments` are appended to the command. The outputs' URLs may hold each of `sweep_keys` in braces.
    """
    spec, mistakes = read_job(job, overrides, sweep_keys)
    if mistakes or not spec:
        raise JobFileError("\n".join(mistakes))
    return with_arguments(spec, arguments)


def with_arguments(spec: JobSpec, arguments: Sequence[str]) -> JobSpec:
    if isinstance(arguments, str):
        raise JobFileError(f"`arguments` is a list of words, such as ['--lr', '0.1']; got {arguments!r}.")
    if not arguments:
        return spec
    words = list(map(str, arguments))
    command = append_words(spec.command, words) if isinstance(spec.command, str) else [*spec.command, *words]
    return spec.model_copy(update={"command": command})


def read_job(
    job: JobSource, overrides: Mapping[str, Any] | None = None, sweep_keys: Collection[str] = ()
) -> tuple[JobSpec | None, list[str]]:
    """Every mistake, and the job as it was probably meant, if that can be told. Broken YAML raises."""
    if isinstance(job, Mapping):
        document, folder = YamlDocument("the job", copy.deepcopy(dict(job))), Path.cwd()
    else:
        path = Path(job).expanduser()
        path = path / "job.yaml" if path.is_dir() else path
        document, folder = read_document(path), path.absolute().parent
    if not isinstance(document.data, dict):
        raise JobFileError(f"{document.source} must hold keys such as `name:` and `command:`, one on each line.")
    for key, value in (overrides or {}).items():
        document.override(key, value)
    mistakes: list[str] = []
    try:
        spec = _validated(document, mistakes)
        spec = spec and _with_absolute_urls(spec, folder, document, sweep_keys)
    except JobFileError as error:
        spec, mistakes = None, [*mistakes, str(error)]
    return spec, list(dict.fromkeys(mistakes))[:_MOST_MISTAKES]


def parse_setting(setting: str) -> tuple[str, Any]:
    """One `--set key=value`. The value is text, unless it is a YAML list or mapping in brackets."""
    key, separator, value = setting.partition("=")
    if not separator:
        raise JobFileError(f"--set takes key=value, such as --set nodes=2; got {setting!r}.")
    if key.startswith("env."):
        return key, value
    if re.fullmatch(r"\[.*\]|\{.*:.*\}|\{\}", value):
        return key, parse_document(value.encode(errors="surrogateescape"), f"--set {key}").data
    return key, value or None


def parse_settings(settings: Iterable[str], backend: str | None) -> dict[str, Any]:
    """The overrides of a command line."""
    return dict(map(parse_setting, settings)) | ({"backend": backend} if backend else {})


def require_backend(name: str, place: str) -> str:
    if name.lower() not in BACKENDS:
        raise JobFileError(f"{place}: there is no back end {name.lower()!r}. {_advice(name, [*BACKENDS])}")
    return name.lower()


def _validated(document: YamlDocument, mistakes: list[str]) -> JobSpec | None:
    data = _without_empty(document.data)
    if data.get("env") == "":
        del data["env"]
    if "backend_options" in data:
        raise JobFileError(f"{document.place(('backend_options',))}: put a back end's options under its own name.")
    # Only other keys are looked up, so that a job for a built-in back end never reads the installed packages.
    others = [name for name in data if name not in JobSpec.model_fields]
    sections = {name: _typed(data.pop(name)) for name in others if name in BACKENDS}
    spec = _build(JobSpec, data, (), document, mistakes)
    backend = require_backend(str(data.get("backend", "local")), document.place(("backend",)))
    # Only the chosen back end's section has to be complete, so one file can serve them all.
    options = {backend: sections.get(backend, {})}
    built = {
        name: _build(backend_class(name).Options, section, (name,), document, mistakes, partial=name != backend)
        for name, section in (sections | options).items()
    }
    return spec.model_copy(update={"backend_options": options}) if spec and built[backend] else None


def _without_empty(value: Any) -> Any:
    """A key with nothing after it has its default."""
    if isinstance(value, dict):
        return {key: _without_empty(item) for key, item in value.items() if item is not None}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return [_without_empty(item) for item in value if item is not None] if isinstance(value, list) else value


def _typed(value: Any) -> Any:
    """Back ends pass some options on untouched, to engines that tell numbers and booleans from text."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, Quoted) or not isinstance(value, str):
        return value
    return int(value) if re.fullmatch(r"0|[1-9]\d{0,17}", value) else {"true": True, "false": False}.get(value, value)


def _build(
    model: type[Section], data: Any, at: Location, document: YamlDocument, mistakes: list[str], partial: bool = False
) -> Any:
    """Validate `data`. Each mistake is noted, and then corrected or dropped if possible, so that it hides no other."""
    for _ in range(_MOST_MISTAKES):
        try:
            return model.model_validate(data)
        except ValidationError as error:
            ignored = ("missing", "value_error") if partial else ()
            problems = [problem for problem in error.errors() if problem["type"] not in ignored]
        # A misspelt key also shows up as a missing one, and a value that fits no member of a union once per member.
        unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
        found: dict[Location, Any] = {}
        for problem in (unknown or problems)[: 2 * _MOST_MISTAKES]:
            found.setdefault(_written_part(problem["loc"], data, problem["type"] == "missing"), problem)
        for location, problem in found.items():
            mistakes.append(f"{document.place((*at, *location))}: {_explain(problem, model, at, location)}")
        if not found or not all(_mend(data, location, model, bool(unknown)) for location in found):
            break
    return None


def _mend(data: Any, location: Location, model: type[Section], unknown: bool) -> bool:
    """Give an unknown key its nearest name, or drop it. Drop a wrong value, if nothing else hangs on it."""
    if not unknown:
        field = model.model_fields.get(str(location[0])) if location else None
        if not field or field.is_required() or location[0] in ("storage", "code", "datasets", "models", "outputs"):
            return False
        data.pop(location[0], None)
        return True
    for part in location[:-1]:
        data = data[part]
    value = data.pop(location[-1])
    for nearest in get_close_matches(str(location[-1]).lower(), _keys_at(model, location[:-1]), n=1):
        if model is not JobSpec or nearest not in BACKENDS:
            data.setdefault(nearest, value)
    return True


def _written_part(location: Location, data: Any, missing: bool) -> Location:
    """Leave out the steps that pydantic adds for union members and for a single entry read as a list."""
    kept: list[str | int] = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            kept.append(part)
            data = data[part]  # type: ignore[index]
    return (*kept, location[-1]) if missing else tuple(kept)


def _explain(problem: Any, model: type[Section], at: Location, location: Location) -> str:
    key = ".".join(map(str, (*at, *location)))
    if problem["type"] == "extra_forbidden":
        word = str(location[-1])
        if model is JobSpec and len(location) == 1 and word in _BELONGS_UNDER:
            return f"unknown key {word!r}. Put it under {_BELONGS_UNDER[word]}."
        return f"unknown key {word!r}. {_advice(word, _keys_at(model, location[:-1]))}"
    if problem["type"] == "missing":
        return f"`{key}` is required. Give it a value."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    cause = _EXPECTED.get(problem["type"], message)
    if problem["type"] == "model_type" and location[:1] in (("datasets",), ("models",), ("outputs",)):
        cause = "write each entry as `- url: ...`, with `path: ...` below it"
    if location[:1] == ("arguments",):
        cause += "; the script's own arguments go in `command`"
    value = problem["input"]
    shown = f" (got {value!r})" if isinstance(value, (str, int, float)) and key != "storage.endpoint" else ""
    return f"{key}: {cause}{shown}." if key else f"{cause}."


def _keys_at(model: Any, location: Location) -> list[str]:
    for part in location:
        if part in model.model_fields:
            annotation = model.model_fields[part].annotation
            model = next((kind for kind in (annotation, *get_args(annotation)) if hasattr(kind, "model_fields")), model)
    return [key for key in model.model_fields if key != "backend_options"] + ([*BACKENDS] if model is JobSpec else [])


def _advice(word: str, choices: list[str]) -> str:
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices) or 'nothing'}."


def _with_absolute_urls(spec: JobSpec, folder: Path, document: YamlDocument, sweep_keys: Collection[str]) -> JobSpec:
    _refuse_url_typos(spec, document)
    root = absolute_url(spec.storage.root or ".", str(folder))
    changed: dict[str, Any] = {
        key: [item.model_copy(update={"url": absolute_url(item.url, root)}) for item in getattr(spec, key)]
        for key in ("datasets", "models", "outputs")
    }
    known = {f"{{{key}}}" for key in ("job_id", "name", *sweep_keys)}
    for index, output in enumerate(spec.outputs):
        unknown = set(re.findall(r"\$?\{+[\w -]*\}+", output.url)) - known
        if unknown:
            cause = f"{unknown.pop()} means nothing here. An output's URL may hold {{job_id}} and {{name}}, "
            cause += "and the keys of --sweep."
            raise JobFileError(f"{document.place(('outputs', index, 'url'))}: {cause}")
    records = spec.storage.records and absolute_url(spec.storage.records, root)
    written: dict[Location, str] = {("outputs", at, "url"): item.url for at, item in enumerate(changed["outputs"])}
    for location, url in (written | {("storage", "records"): records or ""}).items():
        if is_job_url(url):
            raise JobFileError(f"{document.place(location)}: {url} can only be read. Name a folder or a bucket.")
    changed["storage"] = spec.storage.model_copy(update={"root": root, "records": records})
    changed["code"] = absolute_url(spec.code, str(folder))
    if not os.path.isdir(changed["code"]):
        raise JobFileError(f"{document.place(('code',))}: `code` must be a local folder, and {changed['code']} is not.")
    spec = spec.model_copy(update=changed)
    _require_encodable([*spec.paths, *(item.url for item in spec.inputs), *(item.url for item in spec.outputs)])
    return spec


def _refuse_url_typos(spec: JobSpec, document: YamlDocument) -> None:
    urls: dict[Location, str] = {("storage", key): getattr(spec.storage, key) or "" for key in ("root", "records")}
    for key in ("datasets", "models", "outputs"):
        urls |= {(key, index, "url"): item.url for index, item in enumerate(getattr(spec, key))}
    for location, url in urls.items():
        for pattern, cause in _URL_TYPOS.items():
            if re.search(pattern, url):
                raise JobFileError(f"{document.place(location)}: {url}: {cause}.")


def _require_encodable(paths: list[str]) -> None:
    for path in paths:
        try:
            os.fsencode(path if "://" not in path else "")
        except UnicodeEncodeError:
            raise JobFileError(f"This shell's locale cannot encode the path {path!a}. Set LC_ALL=C.UTF-8.") from None


def absolute_url(url: str, root: str) -> str:
    """Lower the scheme, drop a trailing slash, expand `~`, and start a relative path at `root`."""
    scheme, separator, rest = url.partition("://")
    if separator and scheme.lower() != "file":
        return f"{scheme.lower()}://{rest.rstrip('/')}"
    path = os.path.expanduser(rest if separator else url)
    if os.path.isabs(path) or "://" not in root:
        return os.path.normpath(os.path.join(root, path))
    return root if os.path.normpath(path) == "." else f"{root}/{os.path.normpath(path)}"
