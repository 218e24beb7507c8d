"""How setup.py builds the C extensions. They are optional: where a build fails, the plain code does the work."""

import sysconfig
from pathlib import Path
from typing import Any

SOURCES = Path("pipeline/native/jpeg")  # setuptools wants paths from the project's root
LOOP_SOURCES = Path("pipeline/native/loops")

# -ffp-contract=off makes floating point round as in Python and OpenCV. The two -fno flags let loops vectorise.
FLAGS = ["-std=gnu11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fvisibility=hidden"]

_HOMEBREW = (Path("/opt/homebrew/opt/jpeg-turbo"), Path("/usr/local/opt/jpeg-turbo"))


def setup_arguments() -> dict[str, Any]:
    from setuptools import Extension  # here, because setuptools is needed only for building

    limited = not sysconfig.get_config_var("Py_GIL_DISABLED")  # as in storage/base/python_api.h
    prefixes = [prefix for prefix in _HOMEBREW if prefix.is_dir()]

    def extension(name: str, folder: Path, **linking: Any) -> Extension:
        return Extension(
            f"mslaunch.pipeline.native.{name}",
            sources=sorted(map(str, folder.glob("*.c"))),
            depends=sorted(map(str, {*folder.glob("*.h"), *SOURCES.glob("*.h")})),
            extra_compile_args=FLAGS,
            py_limited_api=limited,
            optional=True,
            **linking,
        )

    images = extension(
        "_images",
        SOURCES,
        include_dirs=[str(prefix / "include") for prefix in prefixes],
        library_dirs=[str(prefix / "lib") for prefix in prefixes],
        libraries=["jpeg", "m", "pthread"],
    )
    return {
        "ext_modules": [images, extension("_loops", LOOP_SOURCES, libraries=["m"])],
        "options": {"bdist_wheel": {"py_limited_api": "cp39"}} if limited else {},
    }
