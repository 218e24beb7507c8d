import base64
import io
import os
import random
import shutil
import threading
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from loaders.cases import ONE_FOR_EACH_LOADER
from loaders.miniatures import write
from mslaunch.pipeline import vision
from mslaunch.pipeline.preview import notebook
from support import ROOT

PHOTOS = ROOT / "jobs/imagenet/photos/train"


class Page(HTMLParser):
    """What IPython's own formatter makes of a dataset."""

    def __init__(self, dataset):
        super().__init__()
        formatters = pytest.importorskip("IPython.core.formatters", reason="needs IPython")
        shown, _ = formatters.DisplayFormatter().format(dataset)
        self.plain, self.tags, self.texts, self.images = shown["text/plain"], set(), [], []
        self.feed(shown["text/html"])
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images.append(Image.open(io.BytesIO(base64.b64decode(dict(attributes)["src"].partition(",")[2]))))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine shows its rows too."""
    monkeypatch.setattr(notebook, "SECONDS", 120)


def augmented():
    operations = [vision.Decode(), vision.RandomResizedCrop(32), vision.ToTensor()]
    return ds.ImageFolderDataset(PHOTOS).shuffle(4).map(operations, "image").batch(4)


def test_a_dataset_shows_its_chain_size_columns_and_thumbnails():
    page = Page(augmented())

    chain = f"ImageFolderDataset('{PHOTOS}').shuffle(4).map(image: Decode, RandomResizedCrop, ToTensor).batch(4)"
    assert page.plain == f"<{chain}: 4 batches; columns image, label>"
    assert "4 batches" in page.text and "float32 [3, 32, 32]" in page.text
    assert len(page.images) == 5 and all(np.asarray(image).std() > 1 for image in page.images)
    assert "endless batches" in repr(augmented().repeat())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ONE_FOR_EACH_LOADER, ids=lambda case: case.loader)
def test_every_loader_shows_rows(case, tmp_path):
    data = case.open(ds, write(tmp_path, case.miniature(4)))
    page = Page(data)

    assert "table" in page.tags and page.plain.startswith(f"<{case.loader}('{tmp_path}")
    assert page.images or "image" not in data.get_col_names()


def test_showing_changes_no_later_row_or_random_number():
    def run(show):
        ds.config.set_seed(3)
        random.seed(3)
        np.random.seed(3)
        data = augmented()
        rows = data.create_tuple_iterator(num_epochs=2, output_numpy=True)
        seen = [next(rows)]
        show(data)
        eager = vision.RandomCrop(4)(np.arange(300, dtype=np.uint8).reshape(10, 10, 3))
        return [*seen, *rows, *rows], eager, random.random(), np.random.random()

    np.testing.assert_equal(run(Page), run(id))


def test_none_of_the_users_code_is_run():
    calls = []

    def noted(value):
        calls.append(value)
        return value

    class Order(ds.Sampler):
        def __iter__(self):
            return map(noted, range(3))

    class Rows:
        __getitem__ = staticmethod(noted)

        def __len__(self):
            return 3

    class Watcher(ds.DSCallback):
        def ds_begin(self, context):
            noted(context)

    once = (noted(number) for number in range(3))
    numbers = ds.NumpySlicesDataset([10, 20, 30], ["n"], shuffle=False)
    with_rows = [
        numbers.map(noted),
        numbers.filter(noted).batch(2),
        numbers.batch(lambda info: noted(1)),
        numbers.batch(2, per_batch_map=lambda column, info: noted(column)),
        numbers.map(ds.transforms.TypeCast("int32"), callbacks=Watcher()).sync_wait("step", 1, noted),
    ]
    without = [
        ds.GeneratorDataset(once, ["n"]),
        ds.GeneratorDataset(Rows(), ["n"], shuffle=False).batch(2),
        ds.NumpySlicesDataset([10, 20, 30], ["n"], sampler=Order()),
        ds.ImageFolderDataset(PHOTOS, decrypt=noted),
    ]
    assert all("30" in Page(data).texts for data in with_rows)
    assert all("table" not in page.tags and "your own code" in page.text for page in map(Page, without))
    assert "before map(n: noted)" in Page(with_rows[0]).text and "unknown number of batches" in repr(with_rows[1])
    assert calls == [] and list(once) == [0, 1, 2]


def test_users_text_stays_text(tmp_path):
    markup = '<script>alert(1)<\\script> & "猫" <img src=x>'
    shutil.copytree(PHOTOS / "scene", tmp_path / "<i>" / markup)
    texts = ds.NumpySlicesDataset({"<u>\x1b[2J": [markup]})
    for page in Page(ds.ImageFolderDataset(tmp_path / "<i>")), Page(texts):
        assert markup in page.text and not page.tags & {"script", "i", "u"} and "\x1b" not in page.plain


def test_showing_never_raises(tmp_path):
    shutil.copytree(PHOTOS / "scene", tmp_path / "a")
    data = ds.ImageFolderDataset(tmp_path, decode=True)
    assert "Check `input_columns`" in Page(data.map(vision.Decode())).text
    shutil.rmtree(tmp_path / "a")
    assert "4 rows" in Page(data).text and "a/chelsea.jpg" in Page(data).text
    for broken in ds.Dataset(), object.__new__(ds.ImageFolderDataset):
        assert "object at" in repr(broken) and broken._repr_html_() is None


def test_a_read_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(notebook, "SECONDS", 0.1)
    file = tmp_path / "a/1.jpg"
    file.parent.mkdir()
    file.touch()
    data = ds.ImageFolderDataset(tmp_path)
    file.unlink()
    os.mkfifo(file)  # opening it waits for a writer
    try:
        assert "Stopped reading" in Page(data).text
    finally:
        writer = os.open(file, os.O_RDWR)
        file.unlink()  # The reader may not have come to open it yet.
        os.close(writer)


def test_no_thread_is_left_behind():
    before = set(threading.enumerate())
    Page(augmented())
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()
