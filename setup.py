"""The dependencies, the package folders and the optional C extensions."""

import os
import runpy
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from setuptools import Extension, find_packages, setup

LAYERS = ("storage", "pipeline", "launcher")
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
    if Path("src/mslaunch/storage").is_dir():
        return {"package_dir": {"": "src"}, "packages": find_packages("src")}
    # A checkout without symbolic links, as on Windows.
    layers = {f"mslaunch.{layer}": layer for layer in LAYERS}
    inner = [f"mslaunch.{layer}.{name}" for layer in LAYERS for name in find_packages(layer)]
    return {"package_dir": {"mslaunch": "src/mslaunch", **layers}, "packages": ["mslaunch", *layers, *inner]}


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


setup(
    # Every job has c2net, which travels to the nodes with mslaunch. It has no bound, so that an image keeps its own.
    install_requires=[*DEPENDENCIES, *opencv(), "c2net"],
    # The C sources tell a node whether the extensions in its image fit the mslaunch that it was sent.
    package_data={"": ["py.typed", "*.pyi", "*.[ch]"], "mslaunch.pipeline.native": ["**/*.[ch]", "LICENSE.*"]},
    **layout(),
    **extensions(),
)
