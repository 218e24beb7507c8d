"""What needs no oracle: iterators, refusals, the old spellings, and the defects that we do not share."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.debug import DebugHook
from support.rows import augmented, firsts, iterator, numbers, rows


def pairs():
    return ds.NumpySlicesDataset({"a": [1, 2], "b": [3.0, 4.0]}, shuffle=False)


def test_an_iterator_stops_at_each_epoch_goes_on_after_break_and_ends_after_its_epochs():
    data = iterator(numbers(3), epochs=2)
    next(data)

    assert (firsts(data), firsts(data)) == ([1, 2], [0, 1, 2])
    with pytest.raises(RuntimeError, match="all its epochs"):
        next(data)


def test_without_mindspore_rows_answer_asnumpy_and_importing_loads_nothing_heavy():
    script = """
import sys, mslaunch.pipeline as ds
row = next(ds.NumpySlicesDataset({"a": [[1, 2]]}).create_dict_iterator())
print(type(row["a"].asnumpy()).__name__, row["a"].sum(), {"mindspore", "cv2", "botocore", "pycurl"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "ndarray 3 set()\n"


def test_with_mindspore_rows_are_tensors_and_text_stays_an_array(ms):
    data = ds.GeneratorDataset([(1, "a", {"x": np.ones(2)})], ["number", "text", "dict"])
    ((number, text, mapping),) = data

    assert (type(number), number.shape, number.dtype, type(text)) == (ms.Tensor, (), ms.int64, np.ndarray)
    assert isinstance(mapping["x"], ms.Tensor)


def test_dicts_are_batched_key_by_key_and_collate_fn_gets_a_list_for_each_column():
    ((batch,),) = rows(
        ds.GeneratorDataset([{"x": n, "y": np.full(2, n)} for n in range(2)], "d", shuffle=False).batch(2)
    )
    np.testing.assert_equal(batch, {"x": [0, 1], "y": [[0, 0], [1, 1]]})

    source = [(n, 10 * n) for n in range(5)]
    data = ds.GeneratorDataset(source, ["s"], batch_sampler=[[1, 2], [4]], collate_fn=lambda a, b: sum(a) + sum(b))
    assert firsts(data) == [33, 44]


def test_an_endless_repeat_has_no_length_and_take_ends_it():
    with pytest.raises(RuntimeError, match="repeats for ever"):
        len(numbers(3).repeat())
    for data in (numbers(3), ds.GeneratorDataset(lambda: iter(range(3)), "n")):
        assert (firsts(data.repeat().take(5)), len(data.repeat().take(5))) == ([0, 1, 2, 0, 1], 5)
        assert firsts(data.skip(3).repeat()) == []


def test_one_dataset_can_be_used_twice():
    data = numbers(2)
    assert firsts(data + data) == [0, 1, 0, 1]


def test_shapes_are_estimated_where_rows_differ():
    data = ds.GeneratorDataset([np.ones((2, n + 1)) for n in range(3)], "x", shuffle=False)
    assert (data.output_shapes(), data.output_shapes(estimate=True)) == ([[2, 1]], [[2, None]])


WRONG = {
    "there is no column 'z'": lambda: pairs().map(abs, "z"),
    "two columns would be named 'b'": lambda: pairs().map(abs, "a", "b"),
    "two columns would be named 'a'": lambda: pairs().zip(pairs()),
    "must be callable": lambda: pairs().map([3]),
    "unexpected keyword argument 'input_column'": lambda: pairs().map(abs, input_column="a"),
    "batch_size must be at least 1": lambda: pairs().batch(0),
    "batch_size must be int": lambda: pairs().batch(2.0),
    "per_batch_map must take": lambda: pairs().batch(2, per_batch_map=lambda a, info: a),
    "pad_info": lambda: pairs().padded_batch(2, pad_info={"a": 3}),
    "buffer_size must be at least 2": lambda: pairs().shuffle(1),
    "count must be -1 or at least 1": lambda: pairs().take(0),
    "datasets must be tuple": lambda: ds.zip([pairs(), numbers()]),
    "columns .* differ": lambda: pairs() + numbers(),
    "add up to": lambda: numbers().split([0.5, 0.4]),
    "leaves a part empty": lambda: numbers().split([0.99, 0.01]),
    "sharded already": lambda: numbers(num_shards=2, shard_id=0).split([3, 2]),
    "must be given together": lambda: numbers(num_shards=2),
    "shard_id must be between 0 and 1": lambda: numbers(num_shards=2, shard_id=2),
    "cannot be combined with num_samples": lambda: numbers(sampler=ds.SequentialSampler(), num_samples=1),
    "num_shards needs a source with": lambda: ds.GeneratorDataset(list, "a", num_shards=2, shard_id=0),
    "either column_names or a schema": lambda: ds.GeneratorDataset([1]),
    "the same number of rows": lambda: ds.NumpySlicesDataset(([1, 2], [3])),
    "in increasing order": lambda: pairs().bucket_batch_by_length("a", [3, 2], [1, 1, 1]),
    "not all zero": lambda: ds.WeightedRandomSampler([0, 0]),
    "waits for 'a' already": lambda: pairs().sync_wait("a").sync_wait("a"),
    "cannot follow sync_wait": lambda: pairs().sync_wait("a").shuffle(2),
    "no sync_wait is named 'b'": lambda: pairs().sync_wait("a").sync_update("b"),
    "size: its argument must be at least 1": lambda: ds.config.set_prefetch_size(0),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_argument_fails_when_the_pipeline_is_built(message):
    with pytest.raises((TypeError, ValueError), match=message):
        WRONG[message]()


WRONG_ROWS = {
    "gave 2 values for 1 output columns": lambda: pairs().map(lambda a: (a, a)),
    "not None": lambda: pairs().map(lambda a: None),
    "gave 2 values for the columns": lambda: ds.GeneratorDataset([(1, 2)], "a"),
    "declared int32, and is int64": lambda: ds.GeneratorDataset([1], "a", [np.int32]),
    "0-d int64 in one dataset and 0-d float32|0-d float32 in one": lambda: (
        numbers() + numbers().map(transforms.TypeCast(np.float32))
    ),
    "asks for row 30": lambda: numbers(sampler=[30]),
}


@pytest.mark.parametrize("message", WRONG_ROWS)
def test_a_wrong_row_is_an_error_that_says_why(message):
    with pytest.raises(RuntimeError, match=message):
        rows(WRONG_ROWS[message]())


def test_the_1x_and_2x_spellings_agree(folder):
    from mslaunch.pipeline.transforms import c_transforms as old_transforms
    from mslaunch.pipeline.vision import c_transforms as old_vision

    ds.config.set_seed(3)
    old = ds.ImageFolderDatasetV2(folder).map(
        old_transforms.Compose([old_vision.Decode(rgb=True), old_vision.RandomCrop(20)])
    )
    old = old.map(old_transforms.Duplicate(), ["label"], ["label", "twin"], ["twin", "image"])
    old = old.map(abs, "twin", column_order=["image", "twin"]).batch(4, pad_info={"image": ([22, 22, 3], 9)})
    new = ds.ImageFolderDataset(folder).map([vision.Decode(), vision.RandomCrop(20)]).rename("label", "twin")
    new = new.padded_batch(4, pad_info={"image": ([22, 22, 3], 9)})
    old_rows = old.create_dict_iterator(output_numpy=True)

    np.testing.assert_equal([old_rows.get_next() for _ in range(5)], [*new.create_dict_iterator(1, True), {}])


def test_a_pil_image_becomes_an_array_between_maps_even_when_they_are_merged(folder):
    def resized(between):
        data = ds.ImageFolderDataset(folder, shuffle=False).take(2).map([vision.Decode(), vision.ToPIL()])
        return rows(between(data).map(vision.Resize((9, 9))))

    np.testing.assert_equal(resized(lambda data: data), resized(lambda data: data.map(lambda image: image)))


@pytest.mark.parametrize("drop", [False, True])
def test_each_batch_sees_the_sync_update_before_it(drop):
    offset = [0]
    data = numbers(10).sync_wait("step", callback=lambda value: offset.__setitem__(0, value))
    data = data.map(lambda n: offset[0], num_parallel_workers=2, python_multiprocessing=True).batch(4, drop).repeat(2)
    epochs, seen = iterator(data), []
    for _ in range(2):
        for (batch,) in epochs:
            seen.append(set(batch.tolist()))
            data.sync_update("step", data=len(seen))

    assert seen == [{step} for step in range(8 if drop else 12)]


def test_without_an_update_sync_wait_warns_and_runs_on():
    ds.config.set_callback_timeout(1)
    with pytest.warns(ds.PipelineWarning, match="no sync_update came within 1 s"):
        assert firsts(numbers(3).sync_wait("never")) == [0, 1, 2]


@pytest.mark.slow
def test_a_step_that_is_longer_than_the_timeout_stays_synchronised():
    ds.config.set_callback_timeout(1)
    updates = []
    data = numbers(3).sync_wait("step", callback=updates.append).map(lambda n: len(updates))
    seen = []
    for (value,) in data.create_tuple_iterator(num_epochs=1, output_numpy=True):
        time.sleep(0 if seen else 1.5)
        seen.append(int(value))
        data.sync_update("step")

    assert seen == [0, 1, 2]


def test_a_callback_hears_of_epochs_and_steps_in_time_to_change_the_function():
    events = []

    class Listener(ds.DSCallback):
        def ds_begin(self, context):
            events.append("begin")

        def ds_epoch_begin(self, context):
            events.append(f"epoch {context.cur_epoch_num}")

        def ds_step_begin(self, context):
            events.append((context.cur_step_num_in_epoch, context.cur_step_num))

        def ds_step_end(self, context):
            events.append("done")

        def ds_epoch_end(self, context):
            events.append("end")

    data = numbers(3).map(lambda n: len(events), callbacks=Listener(step_size=2))
    assert (data.output_shapes(), events) == ([[]], [])
    epochs = iterator(data)

    assert (firsts(epochs), firsts(epochs)) == ([3, 4, 5], [9, 10, 11])
    assert events == [
        "begin",
        "epoch 1",
        (1, 1),
        "done",
        (3, 3),
        "done",
        "end",
        "epoch 2",
        (1, 4),
        "done",
        (3, 6),
        "done",
        "end",
    ]


def test_debug_mode_shows_each_operations_output_and_changes_no_pixel(folder, capsys):
    shapes = []

    class Shapes(DebugHook):
        def compute(self, image):
            shapes.append((self.prev_op_name, self.is_first_op, image.ndim))

    ds.config.set_seed(1)
    expected = rows(augmented(folder))
    ds.config.set_debug_mode(True, [Shapes()])
    np.testing.assert_equal(rows(augmented(folder)), expected)
    assert shapes[:3] == [
        ("RandomCropDecodeResize", True, 1),
        ("RandomCropDecodeResize", False, 3),
        ("RandomHorizontalFlip", False, 3),
    ]

    ds.config.set_debug_mode(True)
    rows(numbers(1).map(transforms.TypeCast(np.int8)))
    assert "Output of TypeCast, column 0: shape (), dtype int8" in capsys.readouterr().out


def test_config_has_mindspores_defaults_and_loads_its_file(ms, tmp_path):
    script = """
import importlib, json, sys
config = importlib.import_module(sys.argv[1]).config
names = {name for name in dir(config) if name.startswith("get_")} - {"get_fusing", "get_num_parallel_workers"}
print(json.dumps({name: getattr(config, name)() for name in names}))
"""
    ours, theirs = (
        subprocess.check_output([sys.executable, "-c", script, name])
        for name in ("mslaunch.pipeline", "mindspore.dataset")
    )
    assert json.loads(ours) == json.loads(theirs)

    (tmp_path / "config.json").write_text('{"logFilePath": "x", "numParallelWorkers": 3, "seed": 7}', "utf-8-sig")
    ds.config.load(str(tmp_path / "config.json"))
    assert (ds.config.get_num_parallel_workers(), ds.config.get_seed()) == (3, 7)


def test_the_pool_follows_what_was_asked_and_the_ranks_on_the_node(folder, monkeypatch):
    def pool(workers):
        batches = iterator(augmented(folder, workers))
        list(batches)
        return max(stage.workers for stage in batches.timings().stages)

    assert (pool(None), pool(1), pool(3)) == (4, 1, 3)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert pool(None) == 2


def test_results_have_the_classes_that_scripts_test_for():
    mapped = numbers().map(abs, python_multiprocessing=None)
    handles = mapped, mapped.batch(2), mapped.repeat(2)

    assert list(map(type, handles)) == [ds.MapDataset, ds.BatchDataset, ds.RepeatDataset]


def test_a_transform_can_derive_from_the_old_base_class():
    class Doubled(transforms.py_transforms.PyTensorOperation):
        def __call__(self, value):
            return 2 * value

    assert firsts(numbers(3).map(Doubled())) == [0, 2, 4]
