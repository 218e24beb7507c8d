"""What a job is: the keys of job.yaml, checked when built."""

import math
import os
import posixpath
import re
import shlex
from collections.abc import Mapping
from itertools import combinations
from typing import Annotated, Any, ClassVar, Literal, Optional, Union, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, model_validator

from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.base.settings import parse_size
from mslaunch.storage.base.urls import within
from mslaunch.storage.errors import BadSetting
from mslaunch.storage.mounts.archives import check_encoding

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
CUSTOMARY_OUTPUTS = ("/cache/output", "/cache/outputs", "/cache/train", "/cache/train_output")
CHECKPOINT_PLACEHOLDER = re.compile(r"\{checkpoint(?P<folder>_dir)?(:(?P<pattern>[^{}]+))?\}")
JOB_SCHEME = "job://"
SHORTEST_SECRET = 6  # Masking a shorter value would garble ordinary output, and so give the value away.


def as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    part = r"(\d+(?:\.\d+)?)\s*(s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s?\s*"
    if re.fullmatch(f"(?:{part})+", value.lower()):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, value.lower()))
    if not re.fullmatch(r"\d+(\.\d+)?", value):
        raise ValueError("write seconds, or a time such as 90s, 15m or 1h30m")
    return value


def is_job_url(url: str) -> bool:
    return url.lower().startswith(JOB_SCHEME)


def split_job_url(url: str) -> tuple[str, str]:
    """The job's id, and the path among its stored files, which is empty for all of them."""
    job_id, _, path = url[len(JOB_SCHEME) :].partition("/")
    if not is_job_url(url) or not re.fullmatch(r"[\w-]+", job_id):
        raise ValueError("write job://ID/ or job://ID/PATH, with an id that `mslaunch jobs` lists")
    return job_id, path.strip("/")


def _input_url(url: str) -> str:
    if is_job_url(url):
        split_job_url(url)
    return url


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a variable's name has only letters, digits and _")
    return name


def _no_keys(env: dict[str, str]) -> dict[str, str]:
    for name in KEY_VARIABLES:
        if name in env:
            raise ValueError(f"{name} would be stored in the job's record; export it in your shell instead")
    return env


def _job_path(path: str) -> str:
    path = posixpath.normpath(re.sub("^/+", "/", path))
    if "://" in path or ":/" in path:
        raise ValueError("this is where the script sees the folder, such as /cache/data; a URL goes under `url`")
    if path in ("/", "/tmp", "/cache", ".") or re.match(r"~(/|$)|\.\.(/\.\.|$)", path):
        raise ValueError("name a folder of its own, such as /cache/output, or one in or beside the code folder")
    return path


def _endpoint(url: str) -> str:
    scheme, separator, rest = url.rstrip("/").partition("://")
    if "@" in url:
        raise ValueError("keys come from the AWS variables and profiles, never from the job file")
    if separator and scheme.lower() not in ("http", "https"):
        raise ValueError("an endpoint starts with https:// or http://")
    return f"{scheme.lower()}://{rest}" if separator else f"https://{scheme}"


def _resume_args(written: Any) -> Any:
    try:
        words = shlex.split(written) if isinstance(written, str) else written or []
    except ValueError:
        raise ValueError("a quote is not closed; close it, or write the arguments as a list") from None
    for word in words:
        unknown = re.search(r"\{\w+(:[^{}]*)?\}", CHECKPOINT_PLACEHOLDER.sub("", word))
        if unknown:
            raise ValueError(f"{unknown[0]} would not be filled in; write {{checkpoint}} or {{checkpoint_dir}}")
    return written


def _metric_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(
            r"a pattern needs exactly one group, around the number, as in 'mAP is (\S+)'; write others as (?:...)"
        )
    # The `regex` package, which runs the pattern, writes counted repeats out when it compiles.
    if math.prod(int(count) or 1 for count in re.findall(r"\{(\d+)", pattern)) > 10_000:
        raise ValueError("its counted repeats, such as {100}, multiply to over 10,000; use + or *")
    return pattern


def _in_bytes(size: Any) -> Any:
    try:
        return parse_size(size) if isinstance(size, str) else size
    except BadSetting as error:
        raise ValueError(str(error)) from None


Size = Annotated[ByteSize, BeforeValidator(_in_bytes)]


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, (str, dict)) else value


def _variables(kind: str, label: str) -> tuple[str, str]:
    """Name the variables that hold a folder's path: the one that only the first of its kind gets, and its own."""
    return f"MSLAUNCH_{kind}", f"MSLAUNCH_{kind}_{re.sub('[^A-Za-z0-9]', '_', label).upper()}"


def as_arguments(value: Any) -> Any:
    return value if isinstance(value, dict) else dict.fromkeys(map(str, as_list(value)), "path")


_lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Duration = Annotated[float, BeforeValidator(as_seconds), Field(ge=0, allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
JobPath = Annotated[Text, AfterValidator(_job_path)]
Argument = Literal[
    "data_url", "multi_data_url", "train_url", "result_url", "ckpt_url", "checkpoint_url", "pretrain_url"
]
ARGUMENTS: tuple[str, ...] = get_args(Argument)


class Section(BaseModel):
    """A part of job.yaml. Each back end's options are one too."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True, protected_namespaces=()
    )


class Input(Section):
    url: Annotated[Text, AfterValidator(_input_url)] = Field(
        description="A prefix in s3:// or obs://, a local folder, an archive, one file, or job://ID/PATH"
    )
    path: JobPath = Field(
        description="Where the script sees it: by default /cache/dataset/NAME, or /cache/pretrainmodel/NAME for a "
        "model. A relative path lies in the working folder"
    )
    name: Optional[Annotated[str, Field(pattern=r"^[^/.][^/]*$")]] = Field(
        default=None, description="Its name in variables and for c2net; by default the last part of `path` or `url`"
    )
    mode: Annotated[Literal["auto", "copy", "fuse"], _lower] = Field(
        default="auto", description="copy fetches everything first, fuse on demand; auto takes FUSE where it works"
    )
    anonymous: bool = Field(default=False, description="Read it from a public bucket, without keys")
    writable: bool = Field(
        default=True,
        description="Let the script change it, for this job alone. For a large dataset that is only read, false "
        "saves making links or copies",
    )
    encoding: Optional[Text] = Field(
        default=None,
        description="The encoding of the names in an archive, such as gbk. Setting it can change the class numbers",
    )

    _default_folder: ClassVar[str] = "/cache/dataset"
    _kind: ClassVar[str] = "DATASET"

    @property
    def label(self) -> str:
        return self.name or posixpath.basename(self.path)

    @property
    def variables(self) -> tuple[str, str]:
        return _variables(self._kind, self.label)

    @model_validator(mode="after")
    def _check_encoding(self) -> "Input":
        try:
            check_encoding(self.url, self.encoding)
        except BadSetting as error:
            raise ValueError(str(error)) from None
        return self

    @model_validator(mode="before")
    @classmethod
    def _default_path(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "path" in given or not isinstance(given.get("url"), str):
            return given
        last = re.sub(r"\.(zip|tar|tgz|tar\.\w+)$", "", posixpath.basename(given["url"].rstrip("/")))
        return {**given, "path": f"{cls._default_folder}/{given.get('name') or last.strip('.') or 'data'}"}


class Model(Input):
    _default_folder: ClassVar[str] = "/cache/pretrainmodel"
    _kind: ClassVar[str] = "MODEL"


class Output(Section):
    url: Text = Field(description="The prefix or local folder where the files are stored; may hold {job_id} and {name}")
    path: JobPath = Field(
        default="/cache/output",
        description="Where the script writes. A relative path lies in the working folder or, as ../outputs, beside it",
    )
    create: bool = Field(default=True, description="False for a script that fails if the folder exists already")

    @property
    def label(self) -> str:
        return posixpath.basename(self.path)

    @property
    def variables(self) -> tuple[str, str]:
        return _variables("OUTPUT", self.label)


class Storage(Section):
    endpoint: Optional[Annotated[Text, AfterValidator(_endpoint)]] = Field(
        default=None, description="The server for s3:// and obs://; by default that of the variables or the AWS profile"
    )
    root: Optional[Text] = Field(
        default=None, description="Where relative URLs start; by default the job file's folder"
    )
    records: Optional[Text] = Field(default=None, description="Where job records and packed code are kept")


class Resources(Section):
    """What each node needs."""

    cpus: Optional[float] = Field(default=None, gt=0, description="Cores")
    memory: Optional[Size] = Field(default=None, description="Such as 32GiB")
    gpus: int = Field(default=0, ge=0, description="NVIDIA devices")
    npus: int = Field(default=0, ge=0, description="Ascend devices")


class JobSpec(Section):
    name: Text = Field(
        max_length=200,
        description="Any text. The job's id is made from its ASCII letters and digits, and a random part",
    )
    command: Union[Text, Annotated[list[str], Field(min_length=1)]] = Field(
        description="A line for `bash -o pipefail` (or sh, without bash), or a list of words that no shell touches. "
        "It runs once for each rank"
    )
    code: Text = Field(default=".", description="The folder that is packed; a copy of it becomes the working folder")
    backend: Annotated[str, _lower] = Field(
        default="local", description="Where the job runs. Each back end's options go under a key of its name"
    )
    engine: Annotated[Literal["mslaunch", "mindspore"], _lower] = Field(
        default="mslaunch", description="Whose data engine serves mindspore.dataset"
    )
    storage: Storage = Field(default=Storage(), description="The store, and where URLs start")
    datasets: Annotated[list[Input], BeforeValidator(as_list)] = Field(default=[], description="Data to mount")
    models: Annotated[list[Model], BeforeValidator(as_list)] = Field(default=[], description="Pretrained models")
    outputs: Annotated[list[Output], BeforeValidator(as_list)] = Field(
        default=[],
        description="Folders to store, while the job runs and at its end. Without any, /cache/output is stored in "
        "the job's record",
    )
    arguments: Annotated[dict[Argument, Literal["path", "url"]], BeforeValidator(as_arguments)] = Field(
        default={}, description="Platform arguments to append to the command"
    )
    env: Annotated[dict[VariableName, str], AfterValidator(_no_keys)] = Field(
        default={},
        description="Variables for the script, which override mslaunch's. Values stay as written, so `no`, `010` and "
        "`$HOME` are text",
    )
    secrets: Annotated[list[VariableName], BeforeValidator(as_list)] = Field(
        default=[],
        description="Names of variables to pass on from your shell. Their values are never recorded, and logs show "
        "`***`. Each needs at least six characters",
    )
    requirements: Union[Text, list[Text], None] = Field(
        default=None,
        description="A requirements file in the code, or a list of packages; by default pip-requirements.txt, if the "
        "code has one",
    )
    nodes: int = Field(default=1, ge=1, le=4096, description="The number of machines")
    procs_per_node: int = Field(
        default=1, ge=1, le=256, description="Ranks on each machine, usually one for each device"
    )
    msrun: bool = Field(
        default=False,
        description="Start MindSpore's scheduler beside the ranks, as msrun does, and write no rank table. Only a "
        "script that reads MS_ROLE before `init()`, or runs without mslaunch's import hook, needs this",
    )
    resources: Resources = Field(default=Resources(), description="What each node needs")
    retries: int = Field(default=0, ge=0, le=1000, description="Further attempts after a failure")
    resume_args: Annotated[Union[Text, list[str], None], AfterValidator(_resume_args)] = Field(
        default=None,
        description="Appended to the command on later attempts. {checkpoint} is the newest checkpoint, and "
        "{checkpoint_dir} its folder, or the one above a `rank_N`. With a pattern, as in "
        "`{checkpoint:EMA_*}`, it is the newest file whose path ends in that",
    )
    timeout: Optional[Annotated[Duration, Field(gt=0)]] = Field(
        default=None, description="How long the script may run in each attempt"
    )
    grace_period: Duration = Field(
        default=30, description="How long the script has to save, between SIGTERM and SIGKILL"
    )
    idle_timeout: Annotated[Duration, Field(gt=0)] = Field(
        default=60, description="How long idle processes that the command leaves behind hold the job"
    )
    start_timeout: Annotated[Duration, Field(gt=0)] = Field(
        default=3600, description="How long ready nodes wait for the rest"
    )
    wait_timeout: Annotated[Duration, Field(gt=0)] = Field(
        default=30 * _SECONDS["d"], description="How long the job waits for those that its job:// inputs name"
    )
    heartbeat_timeout: Annotated[Duration, Field(ge=1)] = Field(
        default=120, description="Silence after which a node is lost"
    )
    upload_interval: Annotated[Duration, Field(gt=0)] = Field(
        default=10, description="The time between uploads of changed outputs"
    )
    metrics: dict[Text, Annotated[str, Field(max_length=500), AfterValidator(_metric_pattern)]] = Field(
        default={},
        max_length=32,
        description="Further metrics to read from the log: up to 32 names, each with a regular expression of up to "
        "500 characters that has one group. A pattern that is too slow is dropped with a warning",
    )
    max_code_size: Size = Field(default=ByteSize(500_000_000), description="A larger code folder is refused")
    # Written in job.yaml under each back end's own name, and checked by that back end's model.
    backend_options: dict[str, dict[str, Any]] = {}

    @property
    def inputs(self) -> list[Input]:
        return [*self.datasets, *self.models]

    @property
    def paths(self) -> list[str]:
        return [item.path for item in self.inputs] + [item.path for item in self.outputs]

    @property
    def urls(self) -> list[str]:
        return [item.url for item in self.inputs] + [item.url for item in self.outputs]

    @property
    def public_urls(self) -> list[str]:
        """The inputs that are read without keys. A local one needs none anyway."""
        return [item.url for item in self.inputs if item.anonymous and item.url.startswith(("s3://", "obs://"))]

    def with_input_urls(self, urls: Mapping[int, str]) -> "JobSpec":
        """The same job with other URLs, each by its input's position in `inputs`."""
        items = [item.model_copy(update={"url": urls.get(index, item.url)}) for index, item in enumerate(self.inputs)]
        return self.model_copy(update={"datasets": items[: len(self.datasets)], "models": items[len(self.datasets) :]})

    @property
    def world_size(self) -> int:
        return self.nodes * self.procs_per_node

    @model_validator(mode="after")
    def _check_together(self) -> "JobSpec":
        for first, second in combinations(sorted(self.paths), 2):
            if within(second, first):
                raise ValueError(f"the paths {first} and {second} overlap; give each dataset and output its own folder")
        if f"../{posixpath.basename(self.code)}" in self.paths:
            raise ValueError(f"the path ../{posixpath.basename(self.code)} is the code folder itself; name another")
        for key, items in (("datasets", self.datasets), ("models", self.models)):
            labels = [item.label for item in items]
            repeated = [label for label in labels if labels.count(label) > 1]
            if repeated:
                raise ValueError(f"two {key} are called {repeated[0]!r}; give one of them a `name`")
        for argument in self.arguments:
            key = argument_source(argument)
            if key != "outputs" and not getattr(self, key):
                raise ValueError(f"the argument {argument} needs an entry under `{key}`")
        return self


def argument_source(argument: str) -> str:
    """The key of job.yaml whose entries give this argument its value."""
    if argument in ("train_url", "result_url"):
        return "outputs"
    return "datasets" if argument.endswith("data_url") else "models"


def require_secrets(names: list[str]) -> None:
    missing = [name for name in names if name not in os.environ]
    if missing:
        raise LaunchError(f"`secrets` names {', '.join(missing)}, not set here. Export it in the shell that submits.")
    short = [name for name in names if 0 < len(os.environ[name].strip()) < SHORTEST_SECRET]
    if short:
        raise LaunchError(
            f"The secret {short[0]} has fewer than {SHORTEST_SECRET} characters, which is too few to hide in a log. "
            "Use a longer value, or put it under `env` if it is not a secret."
        )
