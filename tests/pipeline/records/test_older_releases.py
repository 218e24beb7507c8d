"""The MindRecord calls that only releases before MindSpore 2.7 have."""

import pytest

from mslaunch.pipeline import mindrecord


def test_a_script_for_mindspore_2_0_writes_and_pages(tmp_path):
    writer = mindrecord.FileWriter(str(tmp_path / "a"))
    with pytest.raises(mindrecord.MRMInvalidSchemaError, match="add_schema"):
        writer.open_and_set_header()
    writer.add_schema({"label": {"type": "int32"}})
    assert writer.open_and_set_header() == mindrecord.SUCCESS
    writer.write_raw_data([{"label": 3}, {"label": 4}])
    writer.commit()

    pages = mindrecord.MindPage(str(tmp_path / "a"))
    assert pages.set_category_field(*pages.get_category_fields()) == mindrecord.SUCCESS
    assert [row["label"] for row in pages.read_at_page_by_name("4", 0, 5)] == [4]


def test_hashes_of_whole_files_are_refused():
    mindrecord.set_hash_mode(None)
    with pytest.raises(NotImplementedError, match="engine: mindspore"):
        mindrecord.set_hash_mode("sha256")
