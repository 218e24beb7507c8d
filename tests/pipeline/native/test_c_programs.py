"""The C code without Python: under the sanitizers, and on aarch64 under qemu-user."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from native.samples import keys_for, plainly, seeded_ops

from mslaunch.backports import strict_zip
from mslaunch.pipeline import vision
from mslaunch.pipeline.fusion import fuse
from mslaunch.pipeline.native import build, extension
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("built")]

HERE, SOURCES = Path(__file__).parent, ROOT / build.SOURCES
SANITIZERS = ["-g", "-O2", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
FUZZ_SECONDS = int(os.environ.get("FUZZ_SECONDS", 0))
ARM_COMPILER = "aarch64-linux-gnu-gcc"
ARM_ROOT = Path(os.environ.get("AARCH64_ROOT", "/"))  # where `dpkg -x` unpacked the library


def compiled(compiler, main, folder, *flags):
    program = folder / Path(main).stem
    included = {"module.c", "checkpoints.c"} if main == "fuzz.c" else {"module.c"}
    sources = [source for source in SOURCES.glob("*.c") if source.name not in included]
    options = [*build.FLAGS, "-Wall", "-Wextra", "-Werror", *flags, f"-I{SOURCES}"]
    subprocess.run([compiler, *options, HERE / main, *sources, "-ljpeg", "-lm", "-lpthread", "-o", program], check=True)
    return program


def fuzz(command, files, seconds, samples):
    output = subprocess.check_output([*command, "1", str(files), str(seconds), *samples], text=True)
    print(output)
    counts = json.loads(output)
    assert counts["crop_aware"] > counts["boxes"] / 3, "most boxes must reach the code under test"
    assert counts["refused"] and counts["damaged_indexes"] and counts["rows"]


@pytest.mark.timeout(FUZZ_SECONDS + 180)
def test_the_crop_aware_decoder_equals_the_stock_one_on_damaged_files(tmp_path, photo_files):
    program = compiled("gcc", "fuzz.c", tmp_path, *SANITIZERS)
    fuzz([program], 10**15 if FUZZ_SECONDS else 6000, FUZZ_SECONDS or 120, photo_files)


@pytest.fixture
def for_aarch64(tmp_path):
    libraries = ARM_ROOT / "usr/lib/aarch64-linux-gnu"
    if not (shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64") and (libraries / "libjpeg.a").exists()):
        pytest.skip("needs qemu-user, gcc-aarch64-linux-gnu, and libjpeg62-turbo-dev:arm64 under $AARCH64_ROOT or /")
    paths = [
        f"-L{libraries}",
        f"-idirafter{ARM_ROOT}/usr/include",
        f"-idirafter{ARM_ROOT}/usr/include/aarch64-linux-gnu",
    ]
    return lambda main: ["qemu-aarch64", compiled(ARM_COMPILER, main, tmp_path, "-static", *paths)]


def test_neon_gives_the_plain_transforms_pixels(for_aarch64, jpegs, tmp_path):
    command = for_aarch64("run_rows.c")
    normalize = vision.Normalize([124, 116, 104], [58, 57, 57])
    chains = [
        [vision.RandomCropDecodeResize(224), vision.RandomHorizontalFlip(), normalize, vision.HWC2CHW()],
        [vision.Decode(), vision.Resize(73), vision.CenterCrop((64, 61)), vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.2)],
    ]
    rows, arguments = list(jpegs.values()) * 2, []
    for place, (key, data) in enumerate(strict_zip(keys_for(rows), rows)):
        (tmp_path / f"{place}.jpg").write_bytes(data)
        arguments += [key, tmp_path / f"{place}.jpg"]
    for chain in chains:
        kernel = fuse(seeded_ops(chain))
        program = [int(kernel.source), *kernel.size, int(kernel.channels_first), extension.options()]
        program += [b"".join(step.packed() for step in kernel.steps).hex(), kernel.table.tobytes().hex()]
        output = subprocess.check_output([*command, *map(str, program + arguments)])
        np.testing.assert_array_equal(
            np.frombuffer(output, kernel.dtype).reshape(-1, *kernel.shape), plainly(chain, rows)
        )


def test_neon_equals_the_portable_code_on_damaged_files(for_aarch64):
    fuzz(for_aarch64("fuzz.c"), 600, 120, [])
