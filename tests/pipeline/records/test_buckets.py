"""MindRecord in a bucket: what is fetched, what is verified, and OBSMindDataset's ranks."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch import storage
from mslaunch.pipeline import mindrecord
from mslaunch.pipeline.loaders import obs_mindrecord
from mslaunch.storage.cache import directory
from support.obs import obs_server
from support.records import KEYS, ids, metered, numbered, rows_of, without_checksums, write
from support.servers import point_at

ROW = 3000


def upload(bucket, tmp_path, rows, kind="ours", name="set/a", **options):
    """`kind` "theirs" has no checksums, and "bare" no index either."""
    folder = tmp_path / "made" / name
    folder.mkdir(parents=True)
    prefix, _, base = name.rpartition("/")
    write(folder / base, rows, **options)
    for path in list(folder.iterdir()):
        if path.suffix == ".db" and kind == "bare":
            path.unlink()
        elif path.suffix != ".db" and kind != "ours":
            without_checksums(path)
    bucket.put_folder(folder, prefix)
    return bucket.url(name)


def obs(bucket, files, **options):
    return ds.OBSMindDataset(files, os.environ["AWS_ENDPOINT_URL"], *KEYS, bucket.url("sync"), **options)


@pytest.fixture
def fourteen(bucket, tmp_path):
    """Files of 7, 3 and 4 rows."""
    parts = (7, 0), (3, 7), (4, 10)
    return [upload(bucket, tmp_path, numbered(n, start=at), "theirs", f"v1/d{at:02}.mr") for n, at in parts]


@pytest.mark.parametrize("kind", ["ours", "theirs", "bare"])
def test_urls_prefixes_and_globs_give_the_rows(bucket, tmp_path, kind):
    rows = numbered(60, ROW)
    upload(bucket, tmp_path, rows, kind, shards=2)
    for given in ("set/a1", "set", "set/", "set/a*", "*/a?", "**"):
        found = rows_of(ds.MindDataset(bucket.url(given).replace("s3:", "obs:"), shuffle=False))
        assert [{"id": row["id"], "data": row["data"].tobytes()} for row in found] == rows
    with pytest.raises(FileNotFoundError, match="sett"):
        ds.MindDataset(bucket.url("sett"))


@pytest.mark.parametrize("kind", ["ours", "theirs", "bare"])
def test_padding_is_never_downloaded_and_a_second_reader_downloads_nothing(bucket, tmp_path, monkeypatch, kind):
    url = upload(bucket, tmp_path, numbered(5), kind, page=1 << 20, header=1 << 20)
    with metered(bucket, monkeypatch) as stats:
        assert sorted(ids(ds.MindDataset(url))) == list(range(5))
        first = stats()
        assert first["bytes_down"]["GET"] < 40_000
        assert sorted(ids(ds.MindDataset(url))) == list(range(5))
        assert stats()["requests"]["GET"] - first["requests"]["GET"] == (kind == "bare")  # looking for the index


@pytest.mark.parametrize("shuffle", [False, ds.Shuffle.GLOBAL, ds.Shuffle.PARTIAL])
@pytest.mark.parametrize("kind", ["ours", "theirs"])
def test_a_rank_transfers_little_more_than_its_rows(bucket, tmp_path, monkeypatch, kind, shuffle):
    url = upload(bucket, tmp_path, numbered(400, 4 * ROW), kind, page=1 << 20)
    with metered(bucket, monkeypatch) as stats:
        assert len(set(ids(obs(bucket, [url], shuffle=shuffle, num_shards=4, shard_id=1)))) == 100
        assert 1 < stats()["bytes_down"]["GET"] / (100 * 4 * ROW) < 1.2


def test_a_page_aware_rank_fetches_runs_and_not_rows(bucket, tmp_path, monkeypatch):
    url = upload(bucket, tmp_path, numbered(1600, ROW), page=1 << 17)
    with metered(bucket, monkeypatch) as stats:
        assert len(ids(obs(bucket, [url], shuffle=ds.Shuffle.PARTIAL, num_shards=4, shard_id=1))) == 400
        assert stats()["requests"]["GET"] < 200


def test_the_first_row_needs_only_a_small_part_of_the_set(bucket, tmp_path, monkeypatch):
    url = upload(bucket, tmp_path, numbered(100, 30 * ROW), "theirs", page=1 << 23)
    with metered(bucket, monkeypatch) as stats:
        assert obs(bucket, [url])[50][1] == 50
        assert stats()["bytes_down"]["GET"] < 400_000


def test_the_shuffle_is_global_where_the_data_fits_and_page_aware_where_not(bucket, tmp_path, monkeypatch):
    url = upload(bucket, tmp_path, numbered(1000, ROW), "theirs", header=1 << 16)  # ten rows a page
    ds.config.set_seed(1)
    assert len({n // 10 for n in ids(obs(bucket, [url], columns_list=["id"]))[:100]}) > 50

    monkeypatch.setenv("MSLAUNCH_CACHE_DIR", str(tmp_path / "small"))
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "2MB")
    with metered(bucket, monkeypatch) as stats:
        order = ids(obs(bucket, [url]))
        assert stats()["bytes_down"]["GET"] < 1.2 * 1000 * ROW
    assert sorted(order) == list(range(1000)) and directory.current().usage().size <= 2_000_000
    assert len({n // 10 for n in order[:100]}) < 20 and np.mean(np.diff(order) == 1) < 0.2
    shares = [ids(obs(bucket, [url], columns_list=["id"], num_shards=2, shard_id=rank)) for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == list(range(1000))


def test_our_checksums_mend_damage_on_the_way(bucket, tmp_path, monkeypatch):
    rows = numbered(200, ROW)
    url = upload(bucket, tmp_path, rows)
    with metered(bucket, monkeypatch, "--flip", 0.2, "--truncate", 0.05, "--seed", 1) as stats:
        assert list(mindrecord.FileReader(url).get_next()) == rows
        assert stats()["faults"]["flip"] > 2


def test_reads_that_are_damaged_alike_are_not_taken_for_the_file(monkeypatch):
    rows, damaged = [*numbered(200, ROW), {"id": 200, "data": b"whole"}], []

    def damage(request):
        if request.method == "GET" and request.key == "a" and len(damaged) < 3:
            status, headers, body = server.read(request)
            if b"whole" in body:
                damaged.append(request)
                return status, headers, body.replace(b"whole", b"wrong", 1)

    with obs_server() as server:
        point_at(server, monkeypatch)
        url = write(server.url("a"), rows)
        server.before = damage
        assert list(mindrecord.FileReader(url).get_next()) == rows and len(damaged) == 3


def test_files_without_checksums_over_plain_http_are_warned_of(bucket, fourteen, caplog):
    ids(ds.MindDataset(fourteen))
    assert caplog.text.count("no checksums") == 1


def test_a_file_replaced_in_mid_epoch_is_an_error(bucket, tmp_path):
    url = write(bucket.url("a"), numbered(5))
    dataset = ds.MindDataset(url)
    write(url, numbered(5, start=9), overwrite=True)
    with pytest.raises(OSError, match="replaced"):
        ids(dataset)


def test_a_mounted_set_is_read_at_its_path(bucket, tmp_path, monkeypatch):
    upload(bucket, tmp_path, numbered(9), "theirs", shards=3)
    with storage.mount(bucket.url("set"), mode="copy") as mount:
        for name, value in mount.environment.items():
            monkeypatch.setenv(name, value)
        assert ids(ds.MindDataset(mount.folder / "a0", shuffle=False)) == list(range(9))


def test_ranks_take_blocks_or_files_as_in_mindspore(bucket, fourteen):
    def shares(ranks, files=fourteen, **options):
        return [ids(obs(bucket, files, shuffle=False, num_shards=ranks, shard_id=n, **options)) for n in range(ranks)]

    assert shares(3) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11, 12, 13, 0]]
    assert list(map(len, shares(3, shard_equal_rows=False))) == [7, 3, 4]
    assert shares(4, fourteen[:1]) == [[0, 1], [2, 3], [4, 5], [6, 0]]
    with pytest.raises(ds.DataError, match="shard_equal_rows=True"):
        shares(4, shard_equal_rows=False)


def test_a_file_of_the_same_name_elsewhere_is_never_served_from_the_cache(bucket, tmp_path, fourteen):
    other = upload(bucket, tmp_path, numbered(7, start=100), "theirs", "v2/d00.mr")
    assert [min(ids(obs(bucket, [url]))) for url in (fourteen[0], other)] == [0, 100]


def test_the_seed_decides_the_order_and_nothing_of_the_callers_is_changed(bucket, fourteen):
    files, orders = fourteen[::-1], []
    for seed in (5, 5, 6):
        ds.config.set_seed(seed)
        orders.append(ids(obs(bucket, files)))
        assert ds.config.get_seed() == seed
    assert orders[0] == orders[1] != orders[2] and files == fourteen[::-1]


def test_its_keys_serve_its_bucket_only_and_are_never_shown(bucket, fourteen, monkeypatch):
    for name in bucket.server.env:
        monkeypatch.delenv(name)
    dataset = ds.OBSMindDataset(fourteen, bucket.server.endpoint, *KEYS, bucket.url("sync"))
    assert len(ids(dataset)) == 14 and not set(bucket.server.env) & set(os.environ)
    assert KEYS[1] not in str(dataset.to_json()) + repr(vars(dataset))


def test_a_wrong_secret_is_reported_as_that_even_with_the_files_cached(bucket, fourteen, minio):
    ids(obs(bucket, fourteen))
    with pytest.raises(PermissionError, match=r"keys") as caught:
        ds.OBSMindDataset(fourteen, minio.endpoint, KEYS[0], "a-wrong-secret", bucket.url("sync"))
    assert "a-wrong-secret" not in str(caught.value)


def test_ranks_meet_between_epochs_and_leave_no_flags(bucket, fourteen):
    events = []

    def train(rank):
        dataset = obs(bucket, fourteen, num_shards=3, shard_id=rank)
        for epoch in range(3):
            assert dataset.get_dataset_size() == 5 and dataset.output_shapes()
            events.extend(epoch for _ in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))
        ds.sync_wait_for_dataset(rank, 3, 3)
        events.append(3)
        ds.sync_wait_for_dataset(rank, 3, 4, dataset)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(train, range(3)))
    assert events == [0] * 15 + [1] * 15 + [2] * 15 + [3] * 3 and bucket.keys("sync") == []


def test_a_dead_rank_is_named_and_old_flags_let_nobody_pass(bucket, fourteen, monkeypatch):
    monkeypatch.setattr(obs_mindrecord, "BARRIER_SECONDS", 0.3)
    for rank, missing in ((1, 0), (0, 1)):
        rows = obs(bucket, fourteen, num_shards=2, shard_id=rank).create_tuple_iterator(num_epochs=2, output_numpy=True)
        assert len(list(rows)) == 7
        with pytest.raises(TimeoutError, match=f"rank {missing} did not arrive"):
            next(rows)
