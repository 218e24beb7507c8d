"""CSV, text and manifest files give MindSpore's rows, and the same however they were saved."""

import json
import shutil

import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline.formats import packed_values
from support.records import exact, ids, rows_of

TABLE = 'id,name,score\n1,"Li, 雷",78.5\n2,"two\nlines ""quoted""",-1e3\n3,c,4\n'
ROWS = [[1, "Li, 雷", 78.5], [2, 'two\nlines "quoted"', -1000.0], [3, "c", 4.0]]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


def table(path, **options):
    rows = rows_of(ds.CSVDataset(path, column_defaults=[0, "", 0.0], shuffle=False, **options))
    assert list(rows[0]) == ["id", "name", "score"]
    return [[value.item() for value in row.values()] for row in rows]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"column_defaults": [0, "", 0.0]},
        {"column_defaults": [0]},
        {"column_names": list("abc")},
        {"num_shards": 4, "shard_id": 1},
    ],
)
def test_csv_and_text_rows_equal_mindspores(saved, ms, options):
    files = [saved(TABLE, "b"), saved("id,name,score\n9,z,0\n\n8,y,1", "a")]
    common = {"shuffle": False, "num_parallel_workers": 1, **options}
    assert exact(ds.CSVDataset(files, **common)) == exact(ms.dataset.CSVDataset(files, **common))
    if not any(name.startswith("column") for name in options):
        assert exact(ds.TextFileDataset(files, **common)) == exact(ms.dataset.TextFileDataset(files, **common))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + TABLE, {}),
        (TABLE.replace("5\n", "5\r\n").replace("score\n", "score\r\n"), {}),
        ("\ufeff" + TABLE.replace("id,name", '"id","name"'), {}),
        ("\n,,\n" + TABLE.replace("5\n", "5\n\n,,\n") + " \n", {}),
        (TABLE.replace("score\n", "score,,\n").replace("5\n", "5,,\n"), {}),
        (TABLE.replace("3,c,4", " 3.0,c, 4 "), {}),
        (TABLE.replace(",", ";").replace("Li;", "Li,"), {"field_delim": ";"}),
        (TABLE, {"encoding": "gbk"}),
        (TABLE, {"encoding": "utf-16"}),
    ],
)
def test_a_csv_file_as_people_save_it_gives_the_clean_rows(saved, text, options):
    assert table(saved(text, encoding=options.get("encoding", "utf-8")), **options) == ROWS


def test_an_empty_cell_of_a_single_column_is_a_row_and_a_blank_line_is_none(saved):
    assert ids(ds.CSVDataset(saved('text\na\n""\n\nb\n'), shuffle=False), "text") == ["a", "", "b"]


def test_folders_and_globs_leave_junk_out(saved, tmp_path):
    for name in ("a.txt", "a.txt:Zone.Identifier", "a.txt~", "~$a.txt", "@eaDir/a.txt", "__MACOSX/a.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        saved(name, name)
    for files in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**/*.txt*"):
        assert ids(ds.TextFileDataset(files), "text") == ["a.txt"]


def test_an_empty_cell_takes_its_default_and_a_stray_quote_stays(saved):
    assert table(saved('id,name,score\n,5" disk,\n')) == [[0, '5" disk', 0.0]]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id;name;score\n1;a;2\n", "line 1: .*field_delim=';'"),
        ("Results\n" + TABLE, "line 1: .*title"),
        ("# Exported today\n# by hand\n" + TABLE, "line 1: .*title"),
        ("Results,,\n\n" + TABLE, "line 1: .*title"),
        ("id,id,score\n", "line 1: .*name of its own"),
        (TABLE + "1.9,d,1\n", "line 6: '1.9' in the column 'id' is not an int32"),
        (TABLE + "12abc,d,1\n", "line 6: '12abc'"),
        (TABLE + "3000000000,d,1\n", "line 6: '3000000000'"),
        (TABLE + '4,d,"1,5"\n', "line 6: '1,5' in the column 'score'"),
        (TABLE + TABLE, "line 6: the header is repeated"),
        (TABLE + "4,d\n", "line 6: expected 3 cells and found 2"),
        (TABLE + '4,"open,1\n5,e,1\n', "line 6: .*quotes"),
        ("", "is empty"),
    ],
)
def test_a_csv_file_that_is_wrong_names_the_line_and_the_cause(saved, text, said):
    with pytest.raises(ds.DataError, match=said):
        table(saved(text))


def test_files_are_joined_by_their_column_names(saved):
    assert table([saved(TABLE), saved("score,id,name\n1,4,d\n", "b")]) == [*ROWS, [4, "d", 1.0]]
    with pytest.raises(ds.DataError, match="the first file has"):
        table([saved(TABLE), saved("id,name,grade\n", "b")])


@pytest.mark.parametrize("text", ["a\n b \n猫", "\ufeffa\r\n\r\n b \r\n猫\r\n", "a\r b \r猫\r"])
def test_text_lines_are_the_same_however_they_end(saved, text):
    assert ids(ds.TextFileDataset(saved(text), shuffle=False), "text") == ["a", " b ", "猫"]


def test_another_encoding_is_read_when_named_and_otherwise_its_line_is(saved):
    path = saved("plain\n" * 5000 + "中文\n", encoding="gbk")
    assert ids(ds.TextFileDataset(path, shuffle=False, encoding="gbk"), "text")[-1] == "中文"
    with pytest.raises(ds.DataError, match=r"line 5001: .*encoding='gbk'"):
        ds.TextFileDataset(path)


def test_text_beyond_the_memory_limit_is_read_from_disk(saved, monkeypatch):
    monkeypatch.setattr(packed_values, "MOST_IN_MEMORY", 100)
    lines = [str(number) for number in range(1000)]
    assert sorted(ids(ds.TextFileDataset(saved("\n".join(lines))), "text")) == sorted(lines)


def manifest(*entries):
    lines = ({"source": str(s), "usage": u, "annotation": [{"name": n} for n in names]} for s, u, *names in entries)
    return "\n".join(json.dumps(line, ensure_ascii=False) for line in lines)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decode": True},
        {"usage": "eval", "class_indexing": {"ant": 3}},
        {"class_indexing": {"cat": 7, "eel": 2, "zz": 4}},
    ],
)
def test_manifest_rows_equal_mindspores(saved, photo_files, ms, options):
    a, b, c, d = photo_files[:4]
    entries = [(a, "TRAIN", "dog", "cat"), (b, "train", "cat"), (c, "eval", "ant"), (d, "train", "eel")]
    path = saved(manifest(*entries))
    ours, theirs = (api.ManifestDataset(path, shuffle=False, **options) for api in (ds, ms.dataset))
    assert exact(ours) == exact(theirs)
    assert (ours.get_class_indexing(), ours.num_classes()) == (theirs.get_class_indexing(), theirs.num_classes())


def test_all_usages_of_a_manifest_number_the_classes_alike(saved, photo_files):
    lines = [("train", "bee"), ("train", "cat"), ("eval", "cat "), ("eval", "ant"), ("TEST", "ant"), ("inference",)]
    entries = [(photo_files[0], *line) for line in lines]
    path = saved(manifest(*entries, ("a.jpg:Zone.Identifier", "train", "junk")))
    labels = {
        usage: [row["label"].tolist() for row in rows_of(ds.ManifestDataset(path, usage, shuffle=False))]
        for usage in ("train", "eval", "test", "inference")
    }
    assert labels == {"train": [0, 1], "eval": [1, 2], "test": [2], "inference": [[]]}


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (("b.jpg", "trian", "ant"), "the usage 'trian'"),
        (("b.jpg", "train"), "has no label"),
        (("b.jpg", "train", ""), "not empty"),
        (("notes", "train", "ant"), "is not an image"),
    ],
)
def test_a_manifest_line_that_would_be_left_out_is_refused(saved, entry, said):
    saved("text", "notes")
    with pytest.raises(ds.DataError, match=f"line 2: .*{said}"):
        ds.ManifestDataset(saved(manifest(("a.jpg", "train", "ant"), entry)))


@pytest.mark.parametrize("line", ["My images", '{"source": "a.jpg"}', '{"source": 1, "usage": "train"}', "[]"])
def test_a_wrong_manifest_line_is_named(saved, line):
    with pytest.raises(ds.DataError, match="line 3: expected an object"):
        ds.ManifestDataset(saved("\ufeff" + manifest(("a.jpg", "train", "猫")) + f"\r\n\r\n{line}"))


def test_all_three_read_from_a_bucket(saved, tmp_path, photo_files, bucket):
    shutil.copy(photo_files[0], tmp_path / "猫.jpg")
    (
        saved(TABLE, "a.csv"),
        saved(manifest(("猫.jpg", "train", "猫"), (bucket.url("d/猫.jpg"), "train", "狗")), "m", "gbk"),
    )
    url = bucket.put_folder(tmp_path, "d")
    assert table(f"{url}/*.csv") == ROWS and ds.TextFileDataset(f"{url}/a.csv").get_dataset_size() == 5
    rows = rows_of(ds.ManifestDataset(f"{url}/m", shuffle=False, encoding="gbk"))
    assert [(row["image"].tobytes(), row["label"]) for row in rows] == [
        (photo_files[0].read_bytes(), n) for n in (1, 0)
    ]
