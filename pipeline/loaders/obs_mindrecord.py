"""`OBSMindDataset`: MindRecord files in a bucket with its own keys, read by ranks that synchronise between epochs."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar

from mslaunch import storage
from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.datasets.loader import FixedSampler, block_shards
from mslaunch.pipeline.datasets.operations import Ids
from mslaunch.pipeline.datasets.samplers import Sampler, Shuffle, order_for
from mslaunch.pipeline.engine.plan import Node, RowForRow
from mslaunch.pipeline.engine.row_order import Sampling
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.tickets import Stream
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats import folders
from mslaunch.pipeline.formats.mindrecord.records import Records
from mslaunch.pipeline.formats.mindrecord.shard_reader import find_shards
from mslaunch.pipeline.loaders import record_orders
from mslaunch.pipeline.loaders.mindrecord import MindLoader, MindRows
from mslaunch.storage.base import urls
from mslaunch.storage.stores import registry

BARRIER_SECONDS = 1800  # ranks with unequal files, or one that evaluates or saves, may be far apart


class EpochBarriers:
    """Makes ranks wait for each other between epochs. It counts epochs over all iterators of one dataset."""

    latest: ClassVar[EpochBarriers | None] = None

    def __init__(self, folder: str, rank: int, size: int) -> None:
        self.folder, self._rank, self._size, self._epochs = folder, rank, size, count()
        EpochBarriers.latest = self

    def before_epoch(self) -> None:
        if next(self._epochs):
            storage.barrier(urls.join(self.folder, "epoch"), rank=self._rank, size=self._size, timeout=BARRIER_SECONDS)


@dataclass(frozen=True, eq=False)
class WaitForRanks(RowForRow):
    barriers: EpochBarriers

    def begin_epoch(self, run: RunState, epoch: int, batch_rows: int = 1) -> None:
        if not run.measuring:
            self.barriers.before_epoch()
        super().begin_epoch(run, epoch, batch_rows)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return self.child.stream(run, seeds, start)


class OBSMindDataset(MindLoader):
    """MindRecord files on the OBS endpoint `server`, read with the keys `ak` and `sk`.

    Each rank takes an equal block of rows or, without `shard_equal_rows`, its own files. Between epochs the ranks wait
    for each other, for up to 30 minutes, through files under `sync_obs_path`.

    The server and the keys apply to those buckets for the rest of the process. MindSpore's `DATASET_LOCAL_PATH`,
    `DISK_THRESHOLD` and retry variables have no effect.
    """

    shard_equal_rows: bool

    def __init__(
        self,
        dataset_files: list[str],
        server: str,
        ak: str,
        sk: str,
        sync_obs_path: str,
        columns_list: list[str] | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = True,
    ) -> None:
        who = "OBSMindDataset"
        for name, value in (("server", server), ("ak", ak), ("sk", sk), ("sync_obs_path", sync_obs_path)):
            if not isinstance(value, str):
                raise TypeError(f"{who}: {name} must be str, got {type(value).__name__}")  # never a key's value
        check_type(f"{who}: shard_equal_rows", shard_equal_rows, bool)
        ranks = block_shards(num_shards, shard_id)
        for url in (*folders.as_list(who, dataset_files), urls.normalise(sync_obs_path)):
            if not urls.is_local(url):
                registry.use_for_bucket(urls.split(url)[1], server, ak, sk)
        shards = find_shards(who, dataset_files)
        if not shard_equal_rows:
            shards = record_orders.own_files(who, shards, num_shards, shard_id)
        self._barriers = EpochBarriers(sync_obs_path, ranks.id, ranks.count)
        super().__init__(MindRows(who, Records(shards), columns_list))

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        shards = block_shards(num_shards, shard_id)
        sampling = self._page_aware(shuffle, shards) or Sampling(*order_for(shuffle), shards)
        return FixedSampler(sampling if self.shard_equal_rows else record_orders.over_own_files(sampling), shuffle)

    def _compile(self, ids: Ids) -> Node:
        rows = super()._compile(ids)
        return WaitForRanks(next(ids), (rows,), self._barriers)


def sync_wait_for_dataset(rank_id: int, rank_size: int, current_epoch: int, obs_runtime: Any = None) -> None:
    """Wait until every rank has called this for `current_epoch`.

    It uses the `sync_obs_path` of `obs_runtime`, if that is an `OBSMindDataset`, and otherwise of the latest one.
    """
    check_int("sync_wait_for_dataset: rank_size", rank_size, 1)
    check_int("sync_wait_for_dataset: rank_id", rank_id, 0, rank_size - 1)
    check_int("sync_wait_for_dataset: current_epoch", current_epoch)
    barriers = obs_runtime._barriers if isinstance(obs_runtime, OBSMindDataset) else EpochBarriers.latest
    if rank_size == 1:
        return
    if barriers is None:
        raise DataError("sync_wait_for_dataset: make an OBSMindDataset first, or use storage.barrier with a URL.")
    url = urls.join(barriers.folder, f"wait-{current_epoch}")
    storage.barrier(url, rank=rank_id, size=rank_size, timeout=BARRIER_SECONDS)
