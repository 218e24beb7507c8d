"""The C code without Python: under the sanitizers, and on aarch64 under qemu-user."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import cv2
import numpy as np
import pytest
from native.samples import keys_for, plainly, seeded_ops

from mslaunch.pipeline import vision
from mslaunch.pipeline.base.image_libraries import without_ipp
from mslaunch.pipeline.fusion import fuse
from mslaunch.pipeline.native import build, extension
from mslaunch.pipeline.vision import Inter, warp
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("built")]

HERE, SOURCES = Path(__file__).parent, ROOT / build.SOURCES
SANITIZERS = ["-g", "-O2", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
FUZZ_SECONDS = int(os.environ.get("FUZZ_SECONDS", 0))
ARM_COMPILER = "aarch64-linux-gnu-gcc"
ARM_ROOT = Path(os.environ.get("AARCH64_ROOT", "/"))  # where `dpkg -x` unpacked the library


def compiled(compiler, main, sources, folder, *flags):
    program = folder / Path(main).stem
    options = [*build.FLAGS, "-Wall", "-Wextra", "-Werror", *flags, f"-I{SOURCES}"]
    subprocess.run([compiler, *options, HERE / main, *sources, "-ljpeg", "-lm", "-lpthread", "-o", program], check=True)
    return program


def kernel_sources(*left_out):
    return [source for source in SOURCES.glob("*.c") if source.name not in ("module.c", *left_out)]


def fuzz(command, files, seconds, samples):
    output = subprocess.check_output([*command, "1", str(files), str(seconds), *samples], text=True)
    print(output)
    counts = json.loads(output)
    assert counts["crop_aware"] > counts["boxes"] / 3, "most boxes must reach the code under test"
    assert counts["refused"] and counts["damaged_indexes"] and counts["rows"]


@pytest.mark.timeout(FUZZ_SECONDS + 180)
def test_the_crop_aware_decoder_equals_the_stock_one_on_damaged_files(tmp_path, photo_files):
    program = compiled("gcc", "fuzz.c", kernel_sources("checkpoints.c"), tmp_path, *SANITIZERS)
    fuzz([program], 10**15 if FUZZ_SECONDS else 6000, FUZZ_SECONDS or 120, photo_files)


@pytest.fixture(scope="module")
def for_aarch64(tmp_path_factory):
    """Builds a program and returns its command. The kernel is compiled once, as a library that each may draw on."""
    libraries = ARM_ROOT / "usr/lib/aarch64-linux-gnu"
    if not (shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64") and (libraries / "libjpeg.a").exists()):
        pytest.skip("needs qemu-user, gcc-aarch64-linux-gnu, and libjpeg62-turbo-dev:arm64 under $AARCH64_ROOT or /")
    folder = tmp_path_factory.mktemp("aarch64")
    headers = [f"-idirafter{ARM_ROOT}/usr/include", f"-idirafter{ARM_ROOT}/usr/include/aarch64-linux-gnu"]
    strict = [*build.FLAGS, "-Wall", "-Wextra", "-Werror", *headers]
    subprocess.run([ARM_COMPILER, *strict, "-c", *kernel_sources()], cwd=folder, check=True)
    subprocess.run(["aarch64-linux-gnu-ar", "rc", "kernel.a", *folder.glob("*.o")], cwd=folder, check=True)

    def command(main, *flags):
        flags = "-static", f"-L{libraries}", *headers, *flags
        return ["qemu-aarch64", compiled(ARM_COMPILER, main, [folder / "kernel.a"], folder, *flags)]

    return command


def test_neon_gives_the_plain_transforms_pixels(for_aarch64, jpegs, tmp_path):
    command = for_aarch64("run_rows.c")
    normalize, flip = vision.Normalize([124, 116, 104], [58, 57, 57]), vision.RandomHorizontalFlip()
    chains = [
        [vision.RandomCropDecodeResize(224), flip, normalize, vision.HWC2CHW()],
        [vision.Decode(), vision.Resize(73), vision.CenterCrop((64, 61)), vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.2)],
        [vision.RandomCropDecodeResize(45, interpolation=Inter.BICUBIC), vision.RandAugment(4)],
        [vision.Decode(to_pil=True), vision.Resize((70, 61)), flip, vision.ToTensor()],
        [vision.Decode(), vision.RandomCrop(45), flip, normalize, vision.HWC2CHW()],
    ]
    rows = list(jpegs.values()) * 2
    for place, data in enumerate(rows):
        (tmp_path / f"{place}.jpg").write_bytes(data)
    for chain in chains:
        kernel = fuse(seeded_ops(chain))
        arguments = [part.hex() if isinstance(part, bytes) else int(part) for part in kernel._program]
        arguments += [extension.options(), *kernel.size]
        for place, key in enumerate(keys_for(rows).tolist()):
            drawn = kernel.augmentations(key, kernel.size) if kernel.augmentations else []
            arguments += [key, b"".join(drawn).hex(), tmp_path / f"{place}.jpg"]
        output = subprocess.check_output([*command, *map(str, arguments)])
        np.testing.assert_array_equal(
            np.frombuffer(output, kernel.dtype).reshape(-1, *kernel.shape), plainly(chain, rows)
        )


def test_neon_loops_give_opencvs_and_numpys_values(for_aarch64, photo, tmp_path):
    # Debian's Python has a header for each architecture. This machine's will do, as no Python code is linked in.
    (tmp_path / "aarch64-linux-gnu").symlink_to(f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}")
    python = f"-I{sysconfig.get_path('include')}", f"-idirafter{tmp_path}"
    command = for_aarch64("run_loops.c", *python, "-ffunction-sections", "-Wl,--gc-sections")
    size = photo.shape[1::-1]

    def run(name, *arguments, weights=b""):
        return subprocess.check_output([*command, name, *map(str, size + arguments)], input=photo.tobytes() + weights)

    matrix = warp.affine_matrix(photo.shape[:2], 17, (5.5, -9), 0.8, (10, 0))
    back = np.ravel(warp.inverted(matrix)).tolist()
    linear, cubic = (
        without_ipp(cv2.warpAffine, photo, matrix, size, flags=flags, borderValue=(1, 2, 3)).tobytes()
        for flags in (cv2.INTER_LINEAR, cv2.INTER_CUBIC)
    )
    assert run("warp", *back) == linear
    assert run("warp", *back, "cubic", weights=warp._cubic_weights().tobytes()) == cubic
    assert run("planes", 1, 124, 58) == ((photo.astype(np.float32) - 124) / np.float32(58)).tobytes()
    assert run("planes", 0, 0.25, -3) == (photo.astype(np.float32) / 4 - 3).tobytes()


def test_neon_equals_the_portable_code_on_damaged_files(for_aarch64):
    fuzz(for_aarch64("fuzz.c"), 600, 120, [])
