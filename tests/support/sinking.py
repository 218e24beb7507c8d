"""Runs MindSpore's real sink code on a CPU, with a stand-in for the device's end of the queue.

As a script, it checks that code against the installed MindSpore, so it needs no pytest and runs on Python 3.9.
"""

import sys
import time
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import islice
from types import SimpleNamespace
from unittest import TestCase, mock

import numpy as np

X = np.random.default_rng(0).normal(size=(24, 2, 2, 1)).astype(np.float32)
Y = X.reshape(24, 4) @ np.array([[1], [-2], [3], [0.5]], np.float32)


class Starved(Exception):
    """A real device would wait for ever."""


@contextmanager
def stand_in_device(real_queue=False):
    """MindSpore's train code sees an Ascend, whose `GetNext` reads the real pipeline below the device queue.

    With `real_queue`, MindSpore's own queue is kept. On a CPU it drops the rows, so no step can be taken.
    """
    import mindspore as ms

    queues = {}

    class Queue:
        def __init__(self, transfer, num_epochs):
            below = transfer.children[0]
            epochs = below.create_tuple_iterator(num_epochs=num_epochs)
            rows = (row for _ in range(num_epochs if num_epochs > 0 else 100) for row in epochs)
            self.rows = islice(rows, getattr(below, "__total_batch__", None))
            self.release = epochs.stop
            self.get_data_info = lambda: (below.output_types(), below.output_shapes())
            queues[transfer.queue_name] = self

        def send(self):
            pass

        stop_send = continue_send = send

        def get_mbuf_queue_size(self):
            return 1

        def get_offload_model(self, columns):
            return SimpleNamespace(transform_list=[])

    def get_next(types, shapes, count, queue_name):
        def next_row():
            row = next(queues[queue_name].rows, None)
            if row is None:
                raise Starved
            return tuple(row)

        return next_row

    class Context:
        def __getattr__(self, name):
            return getattr(ms.context, name)

        def get_context(self, key):
            return "Ascend" if key == "device_target" else ms.context.get_context(key)

    model, helper, data_sink, utils = (
        import_module(f"mindspore.train.{name}") for name in ("model", "dataset_helper", "data_sink", "_utils")
    )
    replacements = [
        *((module, "context", Context()) for module in (model, helper, data_sink)),
        (utils._cell_graph_executor, "init_dataset", lambda *arguments, **named: None),
        (helper, "P", SimpleNamespace(GetNext=get_next)),
        (data_sink, "ops", SimpleNamespace(GetNext=get_next)),
        (data_sink, "_set_dataset_mode_config", lambda mode: None),
    ]
    if not real_queue:
        replacements.append((import_module("mindspore.dataset.engine.datasets"), "_ToDevice", Queue))
    with ExitStack() as stack:
        for owner, name, value in replacements:
            stack.enter_context(mock.patch.object(owner, name, value))
        yield


def augmented(varying=False):
    """Six batches an epoch, or with `varying` from two to five."""
    import mslaunch.pipeline as ds

    ds.config.set_seed(7)
    data = ds.NumpySlicesDataset((X, Y), ["x", "y"], shuffle=True).map(ds.vision.RandomHorizontalFlip(), "x")
    if varying:
        data = data.filter(lambda x: x[0, 0, 0] > x[0, 1, 0], "x")
    return data.batch(3 if varying else 4, drop_remainder=True)


class Trainer:
    """A linear model that notes the rows it is given, and its weights after each step.

    It takes its steps in NumPy unless `with_optimizer`, since MindSpore compiles each new optimizer, which is slow.
    """

    def __init__(self, weights=None, with_optimizer=False):
        import mindspore as ms

        rows, after_step = self.rows, self.weights = [], []
        weight = np.array(np.zeros((4, 1)) if weights is None else weights, np.float32)

        class Linear(ms.nn.Cell):
            def __init__(self):
                super().__init__()
                self.weight = ms.Parameter(ms.Tensor(weight), "weight")

            def construct(self, x):
                rows.append(x.asnumpy().tolist())
                return ms.ops.matmul(x.reshape(-1, 4), self.weight)

        class Step(ms.nn.Cell):
            def construct(self, x, y):
                rows.append(x.asnumpy().tolist())
                flat = x.asnumpy().reshape(-1, 4)
                error = flat @ weight - y.asnumpy()
                weight[:] -= 0.02 * flat.T @ error
                return (ms.Tensor((error**2).mean()),) * 3  # an evaluation takes a loss, a prediction and a label

        class Note(ms.Callback):
            def on_train_step_end(self, context):
                after_step.append((net.weight.asnumpy() if with_optimizer else weight).tolist())

        self.callbacks, self.with_optimizer = [Note()], with_optimizer
        if with_optimizer:
            net = Linear()
            self.model = ms.Model(net, ms.nn.MSELoss(), ms.nn.SGD(net.trainable_params(), 0.05))
        else:
            net = Step()
            self.model = ms.Model(net, eval_network=net, eval_indexes=[0, 1, 2], metrics={"loss"})

    def train(self, epochs, data, **options):
        self.model.train(epochs, data, callbacks=self.callbacks, **options)
        return self


def check_resumes(whole, step, epochs, data, **options):
    resumed = Trainer(whole.weights[step - 1], whole.with_optimizer).train(epochs, data, **options)
    assert 0 < step < len(whole.rows)
    assert resumed.rows == whole.rows[step:]
    assert resumed.weights[-1] == whole.weights[-1]


def check_real_queue():
    """`Model` starts MindSpore's own queue, which then goes back to a step as it does after a fault."""
    seen = []
    data = augmented().map(lambda x: seen.append(x.tolist()) or x)
    rows = data.create_tuple_iterator(output_numpy=True)
    expected = [row[0].tolist() for _ in range(5) for row in rows]

    def wait_for(count):
        deadline = time.monotonic() + 120
        while len(seen) < count and time.monotonic() < deadline:
            time.sleep(0.01)

    data.output_shapes()
    seen.clear()
    with stand_in_device(real_queue=True):
        Trainer().model._warmup_dataset(2, data)
    wait_for(12)
    assert seen == expected[:12]

    if import_module("mindspore").__version__.startswith("2.0."):
        with TestCase().assertRaisesRegex(NotImplementedError, "initial_epoch"):
            data._dataset_helper._reset(6, 1)
    else:
        seen.clear()
        data._dataset_helper._reset(6, 6)
        wait_for(12)
        assert seen == expected[6:18]
    data._dataset_helper.stop_send()
    data._dataset_helper.release()


def main():
    import mslaunch

    mslaunch.activate()
    import mindspore as ms

    ms.set_context(mode=ms.PYNATIVE_MODE)
    whole = Trainer().train(4, augmented(), dataset_sink_mode=False)
    check_resumes(whole, 12, 4, augmented(), initial_epoch=2, dataset_sink_mode=False)
    with stand_in_device():
        check_resumes(whole, 12, 4, augmented(), initial_epoch=2, dataset_sink_mode=True)
        check_resumes(whole, 16, 6, augmented(), initial_epoch=4, dataset_sink_mode=True, sink_size=4)
        check_resumes(whole, 21, 24, augmented(), initial_epoch=21, dataset_sink_mode=True, sink_size=1)
        evaluated = Trainer()
        evaluated.model.eval(augmented(), dataset_sink_mode=True)
        assert evaluated.rows == whole.rows[:6]
        step = ms.data_sink(lambda x, y: x.asnumpy().tolist(), augmented(), sink_size=2)
        assert [step() for _ in range(6)] == whole.rows[1:12:2]

        # `build` insists on a `mindspore.dataset.Dataset`, and starts sending before `train` is called.
        built, data = Trainer(), augmented()
        ms.set_context(mode=ms.GRAPH_MODE)
        with mock.patch.object(ms.nn.Cell, "compile"):
            built.model.build(data, epoch=4)
        assert [row[0].asnumpy().tolist() for row in data.__transfer_dataset__._to_device.rows] == whole.rows
    check_real_queue()
    print("Sinking works with MindSpore", ms.__version__, file=sys.stderr)


if __name__ == "__main__":
    main()
