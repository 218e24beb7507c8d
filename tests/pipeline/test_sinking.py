"""The bridge below `device_que`, and MindSpore's sink code on top of it."""

import os
import subprocess
import sys
import threading
import time
import warnings
from itertools import islice

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support import ROOT, sinking
from support.rows import firsts, iterator, numbers
from support.servers import wait_until
from support.sinking import Trainer, augmented, check_resumes

pytestmark = pytest.mark.usefixtures("ms")
SUNK = {"dataset_sink_mode": True}


def below_queue(data, epochs=-1):
    return iterator(data.device_que().children[0], epochs)


def some_epochs(rows, count=3):
    return [firsts(rows) for _ in range(count)]


def filtered():
    return numbers(60, shuffle=True, num_shards=2, shard_id=0).filter(lambda n: n % 3 > 0)


def bucketed():
    rows = numbers(60, shuffle=True, num_shards=2, shard_id=0).map(lambda n: np.arange(n % 9 + 1))
    return rows.bucket_batch_by_length(["n"], [3, 6], [8, 4, 1], pad_info={})


@pytest.fixture
def device():
    with sinking.stand_in_device():
        yield


def test_the_bridge_starts_in_mid_epoch():
    data = numbers()
    data.set_init_step(15)

    assert some_epochs(below_queue(data, 2), 2) == [list(range(5, 10)), list(range(10))]


@pytest.mark.parametrize("build", [filtered, bucketed])
def test_epochs_may_differ_in_length(build):
    ds.config.set_seed(1)
    expected = some_epochs(iterator(build()), 4)

    assert len(set(map(len, expected))) > 1
    assert some_epochs(below_queue(build(), 4), 4) == expected


@pytest.mark.filterwarnings("ignore:Finding step")
@pytest.mark.parametrize("build", [filtered, bucketed])
def test_a_step_is_found_among_epochs_that_differ_in_length(build):
    ds.config.set_seed(1)
    expected, data = some_epochs(iterator(build()), 5), build()
    data.set_init_step(sum(map(len, expected[:3])) + 2)

    assert some_epochs(below_queue(data), 2) == [expected[3][2:], expected[4]]


@pytest.mark.parametrize("extend", [lambda d: d, lambda d: d.batch(4), lambda d: d.skip(1)])
def test_an_endless_dataset_has_mindspores_size(ms, extend):
    assert extend(numbers().repeat()).get_dataset_size() == extend(numbers(api=ms.dataset).repeat()).get_dataset_size()


def test_an_endless_dataset_is_not_read_for_ever_to_count_a_filter():
    assert numbers().repeat().filter(lambda n: n > 2).get_dataset_size() == 7


def test_an_endless_dataset_crosses_the_bridge_from_any_step():
    ds.config.set_seed(1)
    data = numbers(shuffle=True).repeat()
    expected = firsts(data.take(40))
    data.set_init_step(25)

    assert firsts(islice(below_queue(data, 1), 15)) == expected[25:]


@pytest.mark.parametrize(("count", "drop_remainder"), [(6, False), (5, False), (7, True)])
def test_each_batch_sees_the_sync_update_before_it_in_every_epoch(count, drop_remainder):
    ds.config.set_callback_timeout(60)
    updates, seen = [0], []
    data = numbers(count).sync_wait("step", 1, updates.append).map(lambda n: updates[-1]).batch(2, drop_remainder)
    rows = below_queue(data, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ds.PipelineWarning)
        for _ in range(3):
            for (batch,) in rows:
                seen.append(set(batch.tolist()))
                time.sleep(0.01)  # a step, during which the bridge reads as far ahead as it may
                data.sync_update("step", data=len(seen))

    assert seen == [{step} for step in range(9)]


def test_workers_last_for_all_epochs():
    ds.config.set_worker_scaling(False)
    data = numbers(32).map(lambda n: os.getpid(), num_parallel_workers=2, python_multiprocessing=True)

    assert len({pid for epoch in some_epochs(below_queue(data, 3)) for pid in epoch}) <= 2


def test_the_prefetch_size_bounds_mindspores_queue(ms):
    ds.config.set_prefetch_size(2)
    numbers().device_que()
    assert ms.dataset.config.get_prefetch_size() == 2

    ds.config.set_prefetch_size(16)
    numbers().device_que()
    assert ms.dataset.config.get_prefetch_size() == 16


def test_mindspores_own_operations_can_follow_the_bridge():
    for data, size in ((numbers(), 3), (numbers().filter(lambda n: n < 5), 2)):
        batches = data.to_mindspore().batch(4)
        assert (batches.get_dataset_size(), firsts(batches)) == (size, firsts(data.batch(4)))


def test_hidden_columns_do_not_cross_the_bridge():
    data = ds.NumpySlicesDataset(([1, 2], [3, 4]), ["_meta-name", "n"], shuffle=False)

    assert firsts(below_queue(data, 1)) == [3, 4]


class TestTheRealQueue:
    """On a CPU, MindSpore's device queue takes rows and drops them, so a `map` notes what it asks for."""

    def test_it_reads_the_epochs_of_each_send(self):
        seen = []
        queue = numbers(4).map(lambda n: seen.append(int(n)) or n).device_que()
        for sends in (1, 2):
            queue.send(2)
            wait_until(lambda: len(seen) == 8 * sends, "two epochs")  # noqa: B023
            assert queue.get_offload_model().transform_list == []
            assert not queue.get_send_info()  # only a device keeps these figures
            queue.continue_send()
            queue.stop_send()
            queue.release()

        assert seen == [0, 1, 2, 3] * 4

    def test_it_goes_back_to_a_step_after_a_fault(self):
        ds.config.set_seed(1)
        seen = []
        data = numbers(4, shuffle=True).map(lambda n: seen.append(int(n)) or n)
        epochs = some_epochs(iterator(data), 3)
        data.get_dataset_size()
        seen.clear()
        queue = data.device_que()
        queue.send(2)
        wait_until(lambda: len(seen) == 8, "two epochs")
        queue._reset(5, 4)
        wait_until(lambda: len(seen) == 15, "the rest")
        queue.release()

        assert seen[8:] == epochs[1][1:] + epochs[2]

    def test_releasing_it_ends_a_pipeline_that_waits_for_an_update(self):
        seen, before = [], set(threading.enumerate())
        queue = numbers().sync_wait("step").map(lambda n: seen.append(int(n)) or n).device_que()
        queue.send(1)
        wait_until(lambda: seen, "the first row")
        queue.release()

        assert seen == [0]
        assert not [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("mslaunch")]


@pytest.mark.slow
@pytest.mark.usefixtures("device")
@pytest.mark.filterwarnings("ignore:Finding step")
class TestModel:
    def test_sinking_changes_neither_rows_nor_weights(self):
        plain, data = Trainer().train(3, augmented()), augmented()
        sunk = Trainer().train(3, data, **SUNK)

        assert hasattr(data, "__transfer_dataset__")
        assert (sunk.rows, sunk.weights) == (plain.rows, plain.weights)
        assert plain.rows[:6] != plain.rows[6:12]

    def test_an_assigned_size_is_the_steps_of_a_sunk_epoch(self):
        data = augmented()
        data.dataset_size = 4

        assert Trainer().train(2, data, **SUNK).rows == Trainer().train(2, augmented()).rows[:8]

    def test_a_real_optimizer_ends_on_the_same_weights(self):
        whole = Trainer(with_optimizer=True).train(2, augmented())

        assert whole.weights[-1] != whole.weights[5]
        check_resumes(whole, 6, 2, augmented(), initial_epoch=1)
        check_resumes(whole, 6, 2, augmented(), initial_epoch=1, **SUNK)

    @pytest.mark.parametrize("varying", [False, True])
    @pytest.mark.parametrize("bridged", [False, True])
    @pytest.mark.parametrize("options", [{}, SUNK, {**SUNK, "sink_size": 4}, {**SUNK, "sink_size": 7}])
    def test_initial_epoch_resumes_exactly(self, options, bridged, varying):
        whole = Trainer().train(5, augmented(varying), **options)
        step = len(Trainer().train(3, augmented(varying), **options).rows)
        data = augmented(varying).to_mindspore() if bridged else augmented(varying)

        check_resumes(whole, step, 5, data, initial_epoch=3, **options)

    @pytest.mark.parametrize(
        ("step", "epochs", "options"),
        [
            (8, 3, {}),
            (8, 4, {"initial_epoch": 1}),
            (12, 4, {"initial_epoch": 2}),
            (12, 2, SUNK),
            (8, 4, {**SUNK, "sink_size": 4}),
            (8, 6, {**SUNK, "sink_size": 4, "initial_epoch": 2}),
        ],
    )
    def test_set_init_step_resumes_exactly(self, step, epochs, options):
        data = augmented()
        data.set_init_step(step)

        check_resumes(Trainer().train(4, augmented()), step, epochs, data, **options)

    def test_mindspore_moves_a_step_back_to_the_start_of_its_sink(self):
        data = augmented()
        data.set_init_step(9)

        check_resumes(Trainer().train(4, augmented()), 8, 4, data, sink_size=4, **SUNK)

    def test_an_endless_dataset_trains_and_resumes(self):
        whole = Trainer().train(3, augmented().repeat(), **SUNK)

        check_resumes(whole, 12, 3, augmented().repeat(), initial_epoch=2, **SUNK)

    def test_short_epochs_do_not_starve_the_device(self):
        counts = iter([24, 24, 24, *[8] * 20])
        data = ds.GeneratorDataset(lambda: islice(zip(sinking.X, sinking.Y), next(counts)), ["x", "y"]).batch(4)

        assert len(Trainer().train(3, data, **SUNK).rows) == 18

    def test_a_source_that_runs_dry_is_an_error(self):
        counts = iter([24, 24, 24])
        data = ds.GeneratorDataset(lambda: islice(zip(sinking.X, sinking.Y), next(counts, 0)), ["x", "y"]).batch(4)

        with pytest.raises(RuntimeError, match="An epoch gave no rows"):
            Trainer().train(4, data, **SUNK)

    def test_a_dataset_is_sunk_again_for_a_longer_run(self):
        trainer, data = Trainer(), augmented()
        trainer.train(1, data, **SUNK).train(4, data, initial_epoch=1, **SUNK)

        assert trainer.weights == Trainer().train(4, augmented()).weights

    @pytest.mark.parametrize("sink", [False, True])
    def test_fit_resumes_the_training_data_only(self, sink):
        whole, resumed = Trainer().train(3, augmented()), Trainer()
        modes = {"dataset_sink_mode": sink, "valid_dataset_sink_mode": sink}
        resumed.model.fit(3, augmented(), augmented(), initial_epoch=2, **modes)

        assert resumed.rows == whole.rows[12:] + whole.rows[:6]

    def test_a_callback_that_reads_the_dataset_starts_at_its_beginning(self, ms):
        class Peek(ms.Callback):
            def on_train_begin(self, context):
                peeked.extend(firsts(context.original_args().train_dataset))

        peeked = []
        Trainer().model.train(3, augmented(), Peek(), initial_epoch=2)

        assert peeked == firsts(augmented())

    def test_callbacks_hear_of_each_sunk_epoch(self, ms):
        class Count(ds.DSCallback):
            def ds_epoch_end(self, context):
                ended.append(context.cur_epoch_num)

        ended = []
        data = augmented().map(lambda x: x, callbacks=Count())
        trainer = Trainer()
        trainer.callbacks.append(
            ms.train.LambdaCallback(
                on_train_step_end=lambda _: len(trainer.rows) < 12 or wait_until(lambda: 3 in ended, "the last end")
            )
        )
        trainer.train(3, data, initial_epoch=1, **SUNK)

        assert ended == [2, 3]

    def test_initial_epoch_after_build_gets_a_warning(self):
        trainer, data = Trainer(), augmented()
        trainer.model._warmup_dataset(2, data)  # the part of `build` that needs no compiler

        with pytest.warns(ds.PipelineWarning, match=r"set_init_step\(6\) before build"):
            trainer.train(2, data, initial_epoch=1, **SUNK)

    def test_data_sink_resumes_and_goes_on_across_epochs(self, ms):
        data = augmented()
        expected = [batch for epoch in some_epochs(iterator(data)) for batch in epoch]
        data.set_init_step(3)
        step = ms.data_sink(lambda x, y: x.asnumpy().tolist(), data, sink_size=2)

        assert [step() for _ in range(6)] == expected[4:16:2]


@pytest.mark.slow
def test_the_sink_code_accepts_our_datasets_after_activate():
    subprocess.run([sys.executable, sinking.__file__], check=True, timeout=120)


@pytest.mark.slow
def test_the_sink_code_of_mindspore_2_7_accepts_them_too():
    python = os.environ.get("MSLAUNCH_TEST_MINDSPORE27_PYTHON")
    if not python:
        pytest.skip("needs MSLAUNCH_TEST_MINDSPORE27_PYTHON, a Python with MindSpore 2.7 and our requirements")
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    subprocess.run([python, sinking.__file__], check=True, timeout=150, env=environment)
