"""Each test has its own interpreter: activating would rebind this one's MindSpore, the other tests' oracle."""

import os
import subprocess
import sys
import textwrap

import pytest

from support import ROOT

# The same pipeline in the 1.x and the 2.x spelling.
BOTH_SPELLINGS = """
    import numpy as np
    import mindspore as ms
    import mindspore.common.dtype as mstype
    import mindspore.dataset as ds
    import mindspore.dataset.engine as de
    import mindspore.dataset.transforms.c_transforms as C
    import mindspore.dataset.transforms.py_transforms as P
    import mindspore.dataset.vision.c_transforms as CV
    import mindspore.dataset.vision.py_transforms as PV
    from mindspore.dataset import transforms, vision
    from mindspore.dataset.vision.utils import Inter

    def rows(data):
        return list(data.create_tuple_iterator(num_epochs=1, output_numpy=True))

    def photos():
        return de.ImageFolderDataset(PHOTOS, shuffle=False, num_samples=3, num_parallel_workers=1)

    old = photos().map([CV.Decode(rgb=True), CV.Resize((8, 8), Inter.LINEAR)], "image", num_parallel_workers=1)
    old = old.map(C.TypeCast(mstype.float32), "label", column_order=["label", "image"], num_parallel_workers=1)
    new = photos().map([vision.Decode(), vision.Resize((8, 8))], "image", num_parallel_workers=1)
    new = new.map(transforms.TypeCast(ms.float32), "label", num_parallel_workers=1).project(["label", "image"])
    np.testing.assert_equal(rows(old), rows(new))
    assert old.create_dict_iterator(num_epochs=1, output_numpy=True).get_next()["label"].dtype == np.float32

    chain = P.Compose([PV.Decode(), PV.Resize((8, 8)), PV.ToTensor(), PV.Normalize([0.5] * 3, [0.5] * 3)])
    image = rows(photos().map(chain, "image", num_parallel_workers=1))[0][0]
    assert image.shape == (3, 8, 8) and -1 <= image.min() < image.max() <= 1

    ragged = ds.GeneratorDataset([(np.ones(1),), (np.ones(2),)], ["x"], shuffle=False)
    assert rows(ragged.batch(2, pad_info={"x": ([3], 7)}))[0][0].tolist() == [[1, 7, 7], [1, 1, 7]]

    def order(seed):
        ms.set_seed(seed)
        return [int(row[1]) for row in rows(ds.ImageFolderDataset(PHOTOS, shuffle=True, num_parallel_workers=1))]

    assert order(1) == order(1) != order(2)
    print(ds.ImageFolderDataset.__module__.split(".")[0], vision.Resize.__module__.split(".")[0])
"""
MINDRECORD = """
    from mindspore.mindrecord import FileWriter
    writer = FileWriter("a.mindrecord")
    writer.add_schema({"n": {"type": "int32"}})
    writer.write_raw_data([{"n": 5}])
    writer.commit()
    assert rows(ds.MindDataset(dataset_file="a.mindrecord", num_parallel_workers=1)) == [[5]]
"""


@pytest.fixture
def run(tmp_path):
    def run(script, python=sys.executable, first="import mslaunch; mslaunch.activate()", **env):
        source = f"PHOTOS = {str(ROOT / 'jobs/imagenet/photos/train')!r}\n{first}\n{textwrap.dedent(script)}"
        done = subprocess.run(
            [python, "-c", source], capture_output=True, text=True, cwd=tmp_path, env=os.environ | env
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_nothing_changes_until_activated_and_activating_loads_nothing(run, python_without_mindspore):
    script = """
        import sys, importlib.util, mslaunch
        assert not importlib.util.find_spec("moxing") and not importlib.util.find_spec("mindspore")
        mslaunch.activate()
        finders = list(sys.meta_path)
        mslaunch.activate()
        assert sys.meta_path == finders and not {"numpy", "pydantic", "mslaunch.storage"} & set(sys.modules)
    """
    run(script, python_without_mindspore, first="")


def test_moxing_works_under_each_of_its_names_and_in_a_subprocess(run, tmp_path):
    script = """
        import subprocess, sys
        import moxing as mox, moxing.framework.file
        from moxing.framework.file import file_io
        file_io._NUMBER_OF_PROCESSES = 1
        assert moxing.framework.file.copy is mox.file.copy
        child = f"import moxing; moxing.file.copy_parallel({PHOTOS!r}, 'copy')"
        subprocess.run([sys.executable, "-c", child], check=True)
    """
    run(script)
    assert len(list(tmp_path.glob("copy/*/*.jpg"))) == 16


@pytest.mark.parametrize(("inner", "expected"), [("framework", "theirs"), ("unrelated", "ours")])
def test_only_the_platforms_own_moxing_is_preferred(run, tmp_path, inner, expected):
    (tmp_path / "moxing" / inner).mkdir(parents=True)
    (tmp_path / "moxing/__init__.py").write_text("file = None")
    assert run("import moxing; print('ours' if moxing.file else 'theirs')") == expected


@pytest.mark.parametrize("installed", [False, True], ids=["without MindSpore", "on a stand-in for 2.3"])
def test_a_key_set_through_mindrecords_config_module_encrypts(run, python_without_mindspore, tmp_path, installed):
    if installed:
        package = tmp_path / "mindspore/mindrecord"
        package.mkdir(parents=True)
        (package.parent / "__init__.py").write_text("from . import mindrecord")
        (package / "__init__.py").write_text("from . import config, filewriter")
        (package / "config.py").write_text("set_enc_key = set_enc_mode = lambda value: None")
        (package / "filewriter.py").write_text("FileWriter = None")
    script = """
        from mindspore import mindrecord
        from mindspore.mindrecord.config import set_enc_key
        from mindspore.mindrecord.filewriter import FileWriter
        from mindspore.mindrecord.tools.csv_to_mr import CsvToMR

        assert (FileWriter, CsvToMR) == (mindrecord.FileWriter, mindrecord.CsvToMR)
        set_enc_key("0123456789abcdef")
        mindrecord.config.set_enc_mode(lambda source, size, target, key: target.write(source.read()[::-1]))
        writer = FileWriter("a.mindrecord")
        writer.add_schema({"text": {"type": "string"}})
        writer.write_raw_data([{"text": "confidential"}])
        writer.commit()
    """
    run(script, python_without_mindspore)
    stored = (tmp_path / "a.mindrecord").read_bytes()
    assert (b"confidential" in stored, b"confidential"[::-1] in stored) == (False, True)


def test_without_mindspore_its_data_api_works_in_both_spellings(run, python_without_mindspore):
    assert run(BOTH_SPELLINGS + MINDRECORD, python_without_mindspore) == "mslaunch mslaunch"


def test_without_mindspore_anything_else_says_to_install_it(run, python_without_mindspore):
    script = """
        import mindspore
        for line in ("import mindspore.nn", "from mindspore import Tensor", "mindspore.set_context()"):
            try:
                exec(line)
            except (ImportError, AttributeError) as error:
                print(error)
    """
    assert run(script, python_without_mindspore).count("pip install mindspore") == 3


def test_an_alias_does_not_show_our_private_packages(run, python_without_mindspore):
    script = """
        import mindspore.dataset as ds
        import mindspore.dataset.engine.datasets as datasets
        import mslaunch.pipeline.convert
        assert datasets.ImageFolderDataset is ds.engine.datasets.ImageFolderDataset is ds.ImageFolderDataset
        print([name for name in ("datasets", "loaders", "formats", "base", "convert") if hasattr(ds, name)])
        assert not hasattr(ds.engine, "loaders") and ds.engine.config.get_seed is ds.config.get_seed
    """
    assert run(script, python_without_mindspore) == "[]"


INNER_MODULES = """
    import mindspore.dataset as ds
    from mindspore.dataset import samplers
    from mindspore.dataset.engine.datasets import BatchDataset, Dataset, RepeatDataset
    from mindspore.dataset.engine.iterators import DictIterator
    from mindspore.dataset.engine.samplers import SequentialSampler

    data = ds.NumpySlicesDataset([1, 2, 3], sampler=SequentialSampler(1))
    assert isinstance(data, Dataset) and isinstance(data.batch(2), BatchDataset)
    assert isinstance(data.repeat(2), RepeatDataset) and isinstance(data.create_dict_iterator(), DictIterator)
    assert ds.engine.datasets_vision.ImageFolderDataset is ds.ImageFolderDataset
    assert "RandomSampler" in dir(samplers) and samplers.RandomSampler is ds.RandomSampler
    print(len(data), BatchDataset.__module__.split(".")[0])
"""


def test_inner_modules_give_our_classes_without_mindspore(run, python_without_mindspore):
    assert run(INNER_MODULES, python_without_mindspore) == "2 mslaunch"


# Importing MindSpore takes seconds, so each of its interpreters runs several of these parts.
NAMES_AT_THE_TOP = """
    import mindspore
    from mindspore import set_enc_key
    from mslaunch.pipeline import mindrecord
    assert (mindspore.FileWriter, set_enc_key) == (mindrecord.FileWriter, mindrecord.set_enc_key)
    assert not hasattr(mindspore, "absent")
"""
BRIDGED_TO_ITS_ENGINE = """
    assert len(list(data.to_mindspore().batch(1))) == 2
"""
NAMES_REPLACED_BY_THE_SCRIPT = """
    from unittest import mock
    for module, name in (ds.config, "set_seed"), (ds.vision, "Resize"), (ds, "Timings"):
        ours = getattr(module, name)
        with mock.patch.object(module, name, len):
            assert getattr(module, name) is len
        assert getattr(module, name) is ours
    assert ds.vision.Resize.__module__.startswith("mslaunch.")
"""
TRAINING = """
    from mindspore.dataset import *
    assert ImageFolderDataset is ds.ImageFolderDataset
    pairs = ds.GeneratorDataset([(np.ones(2, np.float32), np.ones(1, np.float32))] * 4, ["x", "y"]).batch(2)
    assert isinstance(next(iter(pairs))[0], ms.Tensor)
    net = ms.nn.Dense(2, 1)
    before = net.weight.asnumpy().copy()
    ms.Model(net, ms.nn.MSELoss(), ms.nn.SGD(net.trainable_params())).train(2, pairs)
    assert (net.weight.asnumpy() != before).all()
"""
PIL_IMAGE_KEPT = """
    from mindspore.dataset.transforms.py_transforms import PyTensorOperation
    from PIL import Image
    data = ds.GeneratorDataset([(np.zeros((8, 8, 3), np.uint8),)], ["image"])
    assert data.map([Image.fromarray, PV.Resize(4), lambda image: image.convert("L")]).output_shapes() == [[4, 4]]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "first", ["import mslaunch; mslaunch.activate()", "import mindspore, mslaunch; mslaunch.activate()"]
)
def test_with_mindspore_its_data_names_are_ours_and_its_model_trains(run, ms, first):
    names = NAMES_AT_THE_TOP + INNER_MODULES + BRIDGED_TO_ITS_ENGINE + NAMES_REPLACED_BY_THE_SCRIPT
    printed = run(names + BOTH_SPELLINGS + MINDRECORD + TRAINING, first=first)
    assert printed.startswith("2 mslaunch\nmslaunch mslaunch")


@pytest.mark.slow
def test_mindspores_own_engine_takes_the_old_spellings_too_and_they_keep_a_pil_image(run, ms):
    assert run(BOTH_SPELLINGS + MINDRECORD + PIL_IMAGE_KEPT, MSLAUNCH_ENGINE="mindspore") == "mindspore mindspore"
