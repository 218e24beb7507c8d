"""`transforms`, on a label or on a row of 512 token ids."""

import numpy as np


def cases(ds):
    t = ds.transforms
    ids = np.random.default_rng(0).integers(0, 30_000, 512, np.int32)
    steps = [t.TypeCast(np.int64), t.Fill(1)]
    for transform, value in [
        (t.Compose(steps), ids),
        (t.Concatenate(0, ids[:1], ids[:1]), ids),
        (t.Duplicate(), ids),
        (t.Fill(1), ids),
        (t.Mask(t.Relational.GT, 0), ids),
        (t.OneHot(1000), np.array(7, np.int32)),
        (t.PadEnd([600], 1), ids),
        (t.RandomApply(steps), ids),
        (t.RandomChoice(steps), ids),
        (t.RandomOrder(steps), ids),
        (t.Slice(slice(0, 128)), ids),
        (t.TypeCast(np.float32), ids),
        (t.Unique(), ids.reshape(4, -1)),
    ]:
        yield type(transform).__name__, transform, (value,)
