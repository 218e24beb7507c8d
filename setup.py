"""The dependencies, the package folders, the optional C extensions and the description for a package index."""

import contextlib
import os
import re
import runpy
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from setuptools import Extension, find_packages, setup

LAYERS = ("storage", "pipeline", "launcher")
EXAMPLE = "jobs/imagenet"
# Each part of the package, and its folder. src/mslaunch has a symbolic link to each. The job image has no example.
PARTS = {**{layer: layer for layer in LAYERS}, **({"example": EXAMPLE} if Path(EXAMPLE).is_dir() else {})}
OPENCV_FLAVOURS = ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless")
DEPENDENCIES = [
    "botocore>=1.31",
    "certifi",
    "click>=8.1",
    "filelock>=3.12",
    "fsspec>=2023.6",
    "google-crc32c>=1.5",
    "lazy-loader>=0.4",
    "mfusepy>=3.0",
    "msgpack>=1.0",
    "msgspec>=0.18",
    "numpy>=1.21",
    "pathspec>=0.12",
    "pillow>=9.1",
    "platformdirs>=3",
    "psutil>=5.9",
    "pycurl>=7.45.3",
    "pydantic>=2.5",
    "pyyaml>=6",
    "regex>=2023.6",
    "rich>=13",
]


def opencv() -> list[str]:
    """All flavours unpack into one `cv2` folder, so asking for one would overwrite an image's own.

    A wheel that is built to be kept therefore asks for none. Only `pip install` from source knows its environment,
    and adds OpenCV if that has none.
    """
    builder = Path(f"/proc/{os.getppid()}/cmdline")
    if builder.exists() and b"\0install\0" not in builder.read_bytes():
        return []
    site = [sysconfig.get_path("platlib"), sysconfig.get_path("platlib", f"{os.name}_user")]
    is_present = any(any(distributions(name=name, path=site)) for name in OPENCV_FLAVOURS)
    return [] if is_present else [f"{OPENCV_FLAVOURS[0]}>=4.6"]


def layout() -> dict:
    links = {Path("src/mslaunch", name): folder for name, folder in PARTS.items()}
    for link, folder in links.items():
        with contextlib.suppress(OSError):  # An sdist holds no links, and an editable install of it needs them.
            link.symlink_to(f"../../{folder}", target_is_directory=True)
    parts = {f"mslaunch.{name}": folder for name, folder in PARTS.items()}
    inner = [f"mslaunch.{layer}.{name}" for layer in LAYERS for name in find_packages(layer)]
    # Where git makes no symbolic links, as on Windows, it leaves small files in their place.
    folders = {"": "src"} if all(link.is_dir() for link in links) else {"mslaunch": "src/mslaunch", **parts}
    return {"package_dir": folders, "packages": ["mslaunch", *parts, *inner]}


def extensions() -> dict:
    images = runpy.run_path("pipeline/native/build.py")["setup_arguments"]()
    limited = not sysconfig.get_config_var("Py_GIL_DISABLED")
    options = {"extra_compile_args": ["-O3"], "py_limited_api": limited, "optional": True}
    paths = ("storage/objects/_blocks", "storage/files/_files", "storage/base/_md5")
    storage = [Extension(f"mslaunch.{path.replace('/', '.')}", [f"{path}.c"], **options) for path in paths]
    modules = [*images["ext_modules"], *storage]
    for module in modules:
        # Debugging information would be most of their size, and they travel in a ConfigMap of at most 1 MiB.
        module.extra_compile_args = [*module.extra_compile_args, "-g0"]
        module.optional = not os.environ.get("MSLAUNCH_REQUIRE_EXTENSIONS")  # scripts/build-wheels sets it
    return {**images, "ext_modules": modules}


def description() -> str:
    """The README for a package index, where a relative link would lead nowhere.

    Such links point into MSLAUNCH_SOURCE_URL, where this version's files can be browsed. Without it they become text.
    """
    address = os.environ.get("MSLAUNCH_SOURCE_URL", "").rstrip("/")
    if address and not address.startswith(("https://", "http://")):
        raise SystemExit(f"MSLAUNCH_SOURCE_URL is {address!r}. Set it to an address that starts with https://.")

    def rewritten(found: re.Match) -> str:
        if not found["path"]:
            return found[0]
        if address:  # A picture becomes a link too, since that address serves pages.
            return f"[{found['text']}]({address}/{found['path']})"
        return f"{found['text']} (`{found['path'].partition('#')[0]}`)"

    code = r"```.*?```|`[^`]*`"
    relative_link = r"!?\[(?P<text>[^\[\]]*)\]\((?!#|\w+:)(?P<path>[^)\s]+)\)"
    text = re.sub(f"{code}|{relative_link}", rewritten, Path("README.md").read_text("utf-8"), flags=re.DOTALL)
    return text if address else f"{text}\nThe files that this page names are in the source distribution.\n"


# Git lists no files in another user's checkout, as under sudo. That need not stop a build: MANIFEST.in lists them too.
os.environ.setdefault("SETUPTOOLS_SCM_IGNORE_DUBIOUS_OWNER", "1")

setup(
    long_description=description(),
    long_description_content_type="text/markdown",
    # Every job has c2net, which travels to the nodes with mslaunch. It has no bound, so that an image keeps its own.
    install_requires=[*DEPENDENCIES, *opencv(), "c2net"],
    package_data={
        # The C sources tell a node whether the extensions in its image fit the mslaunch that it was sent.
        "": ["py.typed", "*.pyi", "*.[ch]"],
        "mslaunch.pipeline.native": ["**/*.[ch]", "LICENSE.*"],
        "mslaunch.example": ["job.yaml", ".gitignore", "photos/CREDITS.md", "photos/**/*.jpg"],
    },
    **layout(),
    **extensions(),
)
