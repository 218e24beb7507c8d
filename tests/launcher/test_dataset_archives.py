"""--multi_data_url serves the scripts that unpack an archive themselves, and those that expect a folder."""

import textwrap
import zipfile

import pytest

from support.jobs import needs_namespaces

pytestmark = pytest.mark.slow
START = """
import moxing as mox, shutil, zipfile
(entry,) = json.loads(sys.argv[1].partition("=")[2])
"""
END = """
assert Path("data/Digits/train/39.npy").read_text() == "39"
Path("data/Digits/train/made.npy").write_text("xx")
"""
COPIES_AND_UNZIPS = """
archive = "data/" + entry["dataset_name"]
mox.file.copy(entry["dataset_url"], archive)
assert os.system(f"unzip -qDD {archive} -d {os.path.splitext(archive)[0]}") == 0
"""
OPENS_IN_PLACE = "zipfile.ZipFile(entry['dataset_url']).extractall('data/Digits')\n"
COPIES_A_FOLDER = "mox.file.copy_parallel(entry['dataset_url'], 'data/Digits')\n"
CAN_DO_BOTH = f"if False:\n{textwrap.indent(COPIES_A_FOLDER, '    ')}{COPIES_AND_UNZIPS}os.remove(archive)\n"


@pytest.fixture
def archive(tmp_path):
    """Its files have one size, so only their contents tell them apart."""
    with zipfile.ZipFile(tmp_path / "Digits.zip", "w") as made:
        for number in range(10, 40):
            made.writestr(f"train/{number}.npy", str(number))
    return tmp_path / "Digits.zip"


def run(project, body, dataset, **keys):
    status, log = project.run(START + body + END, datasets=[dataset], arguments=["multi_data_url"], **keys)
    assert status.state == "succeeded", f"{status.reason}\n{log}"
    assert [file.url for file in status.outputs] == [f"{project.out}/workdir/data/Digits/train/made.npy"]


@needs_namespaces
@pytest.mark.parametrize(
    ("body", "name"),
    [(OPENS_IN_PLACE, None), (COPIES_A_FOLDER, "Digits.zip"), (CAN_DO_BOTH, "Digits.zip")],
    ids=["opens it", "wants a folder", "can do both"],
)
def test_each_script_gets_its_data_and_only_what_it_made_is_stored(project, archive, body, name):
    run(project, body, {"url": str(archive), "name": name})


@pytest.mark.parametrize("private_view", [True, False])
def test_an_archive_in_a_bucket_is_listed_under_its_own_name(project, archive, bucket, private_view):
    bucket.put("Digits.zip", archive.read_bytes())
    keys = {"local": {"private_view": private_view}, "storage": {"records": str(project.root / "records")}}
    run(project, COPIES_AND_UNZIPS, {"url": bucket.url("Digits.zip")}, **keys)
