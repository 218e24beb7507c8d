"""Our datasets under the real `mindspore.Model`."""

import subprocess
import sys

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.rows import firsts, numbers

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
Y = X @ np.array([[1], [-2], [3], [0.5]], np.float32)


def regression(api):
    return api.NumpySlicesDataset((X, Y), ["x", "y"], shuffle=False).batch(8)


def new_model(ms):
    net = ms.nn.Dense(4, 1, weight_init="zeros", bias_init="zeros")
    return ms.Model(net, ms.nn.MSELoss(), ms.nn.SGD(net.trainable_params(), 0.1), metrics={"mse"})


def losses(ms, data, sink, method):
    class Record(ms.Callback):
        def on_train_step_end(self, context):
            found.append(float(context.original_args().net_outputs))

    found, model = [], new_model(ms)
    if method == "fit":
        model.fit(3, data(), data(), callbacks=[Record()], dataset_sink_mode=sink)
    else:
        model.train(3, data(), callbacks=[Record()], dataset_sink_mode=sink)
    return found, model.eval(data(), dataset_sink_mode=sink)


@pytest.mark.parametrize("method", ["train", "fit"])
@pytest.mark.parametrize("sink", [False, True])
def test_a_model_learns_from_our_dataset_as_from_mindspores(ms, sink, method):
    ours = losses(ms, lambda: regression(ds), sink, method)

    assert ours == losses(ms, lambda: regression(ms.dataset), sink, method)
    assert len(ours[0]) == 9
    assert ours[0][-1] < ours[0][0] / 4


def test_the_bridge_is_a_real_dataset_that_trains_alike(ms):
    assert isinstance(regression(ds).to_mindspore(), ms.dataset.GeneratorDataset)
    assert losses(ms, lambda: regression(ds).to_mindspore(), True, "train") == losses(
        ms, lambda: regression(ds), False, "train"
    )


def test_the_bridge_moves_on_one_epoch_for_each_of_mindspores(ms):
    ds.config.set_seed(2)
    data = numbers(300, shuffle=True).batch(3)
    bridged = data.to_mindspore()
    assert (bridged.output_shapes(), bridged.get_dataset_size(), bridged.get_batch_size()) == ([[3]], 100, 3)
    theirs, ours = (each.create_tuple_iterator(num_epochs=3, output_numpy=True) for each in (data.to_mindspore(), data))

    assert [firsts(theirs) for _ in range(3)] == [firsts(ours) for _ in range(3)]


def test_device_que_hands_our_rows_to_mindspores_transfer_queue(ms):
    data = regression(ds)
    data.__total_batch__ = 6
    queue = data.device_que(queue_name="rows")

    assert (type(queue).__name__, queue.queue_name, queue.children[0].__total_batch__) == ("TransferDataset", "rows", 6)
    np.testing.assert_equal(firsts(queue.children[0]), firsts(data))


def test_mindspores_set_seed_seeds_us(ms):
    script = """
import mindspore, numpy, mslaunch.pipeline as ds
def order(seed):
    mindspore.set_seed(seed)
    return next(iter(ds.NumpySlicesDataset(numpy.arange(30)).batch(30)))[0].asnumpy().tolist()
print(order(1) == order(1) != order(2))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).endswith(b"True\n")


def test_a_waited_callback_lets_each_batch_see_the_step_before(ms):
    steps, epochs, seen = [0], [], []

    class Follow(ds.WaitedDSCallback):
        def sync_step_begin(self, train, data):
            steps.append(train.original_args().cur_step_num)

        def sync_epoch_begin(self, train, data):
            epochs.append((train.original_args().cur_epoch_num, data.cur_epoch_num))

    follow = Follow(step_size=8)
    data = ds.NumpySlicesDataset((X, Y), ["x", "y"]).map(lambda x: seen.append(steps[-1]) or x, callbacks=follow)
    new_model(ms).train(2, data.batch(8), callbacks=[follow], dataset_sink_mode=False)

    assert seen == [step for step in range(6) for _ in range(8)]
    assert [data_epoch for _, data_epoch in epochs] == [2]
