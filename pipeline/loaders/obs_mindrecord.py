"""`OBSMindDataset`: MindRecord files in a bucket with keys of their own, and ranks that meet between epochs."""

from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar

from mslaunch import storage
from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.datasets.operations import Ids
from mslaunch.pipeline.datasets.samplers import Sampler, Shuffle, order_for
from mslaunch.pipeline.engine.plan import Node, RowForRow
from mslaunch.pipeline.engine.row_order import Sampling
from mslaunch.pipeline.engine.run import Lap, Run
from mslaunch.pipeline.engine.tickets import Stream
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats import file_patterns
from mslaunch.pipeline.formats.mindrecord.file_sets import find_shards
from mslaunch.pipeline.formats.mindrecord.records import Records
from mslaunch.pipeline.loaders import record_orders
from mslaunch.pipeline.loaders.mindrecord import MindLoader, MindRows
from mslaunch.storage.base import urls
from mslaunch.storage.stores import protocol

BARRIER_SECONDS = 1800  # ranks with unequal files, or one that evaluates or saves, may be far apart


class Meetings:
    """Epochs are counted over all of a dataset's iterators, since many scripts make one for each."""

    latest: ClassVar["Meetings | None"] = None

    def __init__(self, folder: str, rank: int, size: int) -> None:
        self.folder, self._rank, self._size, self._epochs = folder, rank, size, count()
        Meetings.latest = self

    def before_epoch(self) -> None:
        if next(self._epochs):
            storage.barrier(urls.join(self.folder, "epoch"), rank=self._rank, size=self._size, timeout=BARRIER_SECONDS)


@dataclass(frozen=True, eq=False)
class Meet(RowForRow):
    meetings: Meetings

    def begin_epoch(self, run: Run, epoch: int, batch_rows: int = 1) -> None:
        if not run.measuring:
            self.meetings.before_epoch()
        super().begin_epoch(run, epoch, batch_rows)

    def stream(self, run: Run, lap: Lap, start: int = 0) -> Stream:
        return self.child.stream(run, lap, start)


class OBSMindDataset(MindLoader):
    """Each rank takes an equal block of the epoch's order or, without `shard_equal_rows`, its own files."""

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
        arguments = {name: value for name, value in locals().items() if name not in ("ak", "sk")}
        who = "OBSMindDataset"
        for name, value in (("server", server), ("ak", ak), ("sk", sk), ("sync_obs_path", sync_obs_path)):
            if not isinstance(value, str):
                raise TypeError(f"{who}: {name} must be str, got {type(value).__name__}")  # never a key's value
        check_type(f"{who}: shard_equal_rows", shard_equal_rows, bool)
        ranks = record_orders.blocks(num_shards, shard_id)
        for url in (*file_patterns.as_list(who, dataset_files), urls.normalise(sync_obs_path)):
            if not urls.is_local(url):
                protocol.use_for_bucket(urls.split(url)[1], server, ak, sk)
        shards = find_shards(who, dataset_files)
        if not shard_equal_rows:
            shards = record_orders.own_files(who, shards, num_shards, shard_id)
        self._meetings = Meetings(sync_obs_path, ranks.id, ranks.count)
        super().__init__(MindRows(who, Records(shards), columns_list), arguments)

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        shards = record_orders.blocks(num_shards, shard_id)
        sampling = self._page_aware(shuffle, shards) or Sampling(*order_for(shuffle), shards)
        return record_orders.Ordered(
            sampling if self.shard_equal_rows else record_orders.over_own_files(sampling), shuffle
        )

    def _compile(self, ids: Ids) -> Node:
        rows = super()._compile(ids)
        return Meet(next(ids), (rows,), self._meetings)


def sync_wait_for_dataset(rank_id: int, rank_size: int, current_epoch: int, obs_runtime: Any = None) -> None:
    """Wait until every rank has called this for `current_epoch`.

    They meet at the `sync_obs_path` of `obs_runtime`, if that is an `OBSMindDataset`, and otherwise of the latest one.
    """
    check_int("sync_wait_for_dataset: rank_size", rank_size, 1)
    check_int("sync_wait_for_dataset: rank_id", rank_id, 0, rank_size - 1)
    check_int("sync_wait_for_dataset: current_epoch", current_epoch)
    meetings = obs_runtime._meetings if isinstance(obs_runtime, OBSMindDataset) else Meetings.latest
    if rank_size == 1:
        return
    if meetings is None:
        raise DataError("sync_wait_for_dataset: make an OBSMindDataset first, or use storage.barrier with a URL.")
    url = urls.join(meetings.folder, f"wait-{current_epoch}")
    storage.barrier(url, rank=rank_id, size=rank_size, timeout=BARRIER_SECONDS)
