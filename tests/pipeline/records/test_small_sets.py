"""A small set takes room in proportion to its rows, and a set of small rows is fetched in blocks."""

import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import mindrecord
from mslaunch.pipeline.formats.mindrecord import records
from support.records import NUMBERED, exact, ids, metered, numbered, without_checksums, write


def write_with_default_sizes(path, rows, shards=1):
    with mindrecord.FileWriter(str(path), shards) as writer:
        writer.add_schema(NUMBERED)
        writer.write_raw_data(rows)
    return str(path)


@pytest.mark.parametrize(("count", "size", "most"), [(2, 40, 1e6), (3000, 1000, 5e6), (8, 400_000, 12e6)])
def test_what_is_stored_is_in_proportion_to_the_rows(tmp_path, count, size, most):
    rows = numbered(count, size)
    write_with_default_sizes(tmp_path / "a", rows, shards=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a0", "a0.db", "a1", "a1.db"]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < most
    assert list(mindrecord.FileReader(str(tmp_path / "a0")).get_next()) == rows


@pytest.mark.parametrize(("count", "size"), [(3000, 1000), (3, 400_000), (9, 4_000_000)])
def test_mindspore_reads_a_short_last_file_of_a_separate_writer_in_one_list(tmp_path, ms, count, size):
    files = [write_with_default_sizes(tmp_path / "a", numbered(count, size))]
    files.append(write_with_default_sizes(tmp_path / "b", numbered(1)))
    assert exact(ms.dataset.MindDataset(files, shuffle=False)) == exact(ds.MindDataset(files, shuffle=False))


def test_a_file_that_outgrows_its_neighbours_pages_says_so_and_is_read_with_it(tmp_path, caplog):
    files = [write_with_default_sizes(tmp_path / f"{size}", numbered(1, size)) for size in (40, 400_000)]
    assert "set_page_size" in caplog.text
    assert ids(ds.MindDataset(files)) == [0, 0]


def test_an_append_can_outgrow_the_small_pages(tmp_path):
    path = write_with_default_sizes(tmp_path / "a", numbered(3))
    with mindrecord.FileWriter.open_for_append(path) as writer:
        writer.write_raw_data(numbered(1, 5 << 20, start=3))
    assert ids(ds.MindDataset(path, shuffle=False)) == [0, 1, 2, 3]


def test_a_size_that_the_script_sets_is_kept(tmp_path):
    write(tmp_path / "a", numbered(1), page=32 << 20, header=16 << 20)
    assert (tmp_path / "a").stat().st_size > 48 << 20


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_rank_fetches_shuffled_small_rows_in_blocks_and_keeps_their_order(
    bucket, tmp_path, monkeypatch, has_checksums
):
    monkeypatch.setattr(records, "BLOCK_BYTES", 1 << 16)
    path = write(tmp_path / "a", numbered(4000, 500), page=1 << 20)
    if not has_checksums:
        without_checksums(path)
    bucket.put_folder(tmp_path, "set")

    def rank_of_four(url):
        ds.config.set_seed(3)
        return exact(ds.MindDataset(url, num_shards=4, shard_id=1))

    with metered(bucket, monkeypatch) as stats:
        assert rank_of_four(bucket.url("set/a")) == rank_of_four(path)
        requests = stats()["requests"]["GET"]
        assert requests < 400
        assert rank_of_four(bucket.url("set/a")) == rank_of_four(path)
        assert stats()["requests"]["GET"] - requests < 40
