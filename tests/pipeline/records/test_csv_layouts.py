"""`convert` finds the separator and the header of a table as spreadsheets save it."""

import pytest

from mslaunch.pipeline import DataError, mindrecord
from mslaunch.pipeline.errors import PipelineWarning

TABLE = 'name,count\n"a, b; c",1\nd,2\n'
ROWS = [{"name": "a, b; c", "count": 1}, {"name": "d", "count": 2}]


@pytest.fixture
def converted(tmp_path):
    def rows(text, **options):
        (tmp_path / "t.csv").write_text(text)
        mindrecord.CsvToMR(str(tmp_path / "t.csv"), str(tmp_path / "t.mindrecord"), **options).transform()
        return list(mindrecord.FileReader(str(tmp_path / "t.mindrecord")).get_next())

    return rows


def separated(by):
    return TABLE.replace(",count", f"{by}count").replace(",1", f"{by}1").replace(",2", f"{by}2")


@pytest.mark.filterwarnings("error::mslaunch.pipeline.errors.PipelineWarning")
@pytest.mark.parametrize("separator", ",;\t|")
def test_the_separator_is_found(converted, separator):
    assert converted(separated(separator)) == ROWS


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("title", ["Results\n", "Results{0}\n{0}\n", "# Results\n# by hand\n", "sep={0}\n"])
def test_a_title_is_left_out_with_a_warning(converted, separator, title):
    with pytest.warns(PipelineWarning, match=r"\['name', 'count'\], is taken as the header"):
        assert converted(title.format(separator) + separated(separator)) == ROWS


def test_decimal_commas_are_numbers_unless_they_may_separate_thousands(converted):
    with pytest.warns(PipelineWarning) as warned:
        assert converted("a;b\n1,5;1,234\n2,125;7\n") == [{"a": 1.5, "b": "1,234"}, {"a": 2.125, "b": "7"}]
    said = " ".join(str(warning.message) for warning in warned)
    assert "the commas in ['a'] are read as decimal marks" in said
    assert "the whole column 'b' is stored as text" in said


@pytest.mark.parametrize("text", ["tags\nred;big\nblue;small\n", "a;b\tc\nd;e\tf\n"])
def test_a_file_with_two_readings_is_refused(converted, text):
    with pytest.raises(DataError, match=r"may be a table with the separator ';', or .* --delimiter"):
        converted(text)


def test_a_point_that_may_separate_thousands_is_not_guessed(converted):
    with pytest.raises(DataError, match=r"line 2: .*the point in 1\.200 may mark thousands"):
        converted("a;b\n1.200;x\n7;y\n")
    assert [row["a"] for row in converted("a;b\n1.200;x\n0.125;y\n")] == [1.2, 0.125]


def test_a_named_separator_decides(converted):
    assert converted("tags\nred;big\nblue;small\n", field_delim=",") == [{"tags": "red;big"}, {"tags": "blue;small"}]


def test_one_column_with_a_stray_separator_stays_one_column(converted):
    texts = ["plain", "this; that", "more", "yet; more"]
    assert converted("\n".join(["text", *texts])) == [{"text": text} for text in texts]


def test_a_short_row_is_named_under_the_separator_that_was_found(converted):
    with pytest.raises(DataError, match="line 4: expected 2 cells and found 1"):
        converted("a;b\n1;2\n3;4\n5\n")


def test_one_column_with_bare_commas_is_not_taken_for_a_title_and_a_table(converted):
    with pytest.raises(DataError, match="may be a title"):
        converted("text\ngood film, loved it\nbad, very bad\nfine, I guess\n")
