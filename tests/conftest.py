import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mslaunch.pipeline.base import settings as engine
from support import ROOT
from support.servers import point_at, s3_server

# Started first, so that no worker is left with one of them at the end.
LONGEST_FILES = (
    *("test_install.py", "test_docker.py", "test_ray.py", "test_kubernetes.py", "test_ssh.py", "test_slurm.py"),
    *("test_examples.py", "test_modelarts_nodes.py", "test_equal_to_mindspore.py", "test_recovery.py"),
    *("test_many_ranks.py", "test_background.py", "test_wheels.py", "test_long_pipelines.py", "test_pythons.py"),
    *("test_podman.py", "test_c_programs.py", "test_example_jobs.py", "test_faults.py"),
)
WITHOUT_ARRAYS = ("tests/launcher/", "tests/storage/")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# No test may find the developer's own keys or endpoint, or ask a metadata service for them.
for name in [name for name in os.environ if name.startswith(("AWS_", "S3_"))]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
# Nor may a test with keys and no endpoint reach AWS. The `aws` fixture lifts this, behind a proxy on loopback.
os.environ["MSLAUNCH_AWS_BY_DEFAULT"] = "0"
for name in ("MSLAUNCH_JOB_ENDPOINT", "MSLAUNCH_ANONYMOUS", "MSLAUNCH_COPIED_KEYS"):
    os.environ.pop(name, None)

# A shell ignores SIGINT for a command that it starts in the background, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # `nohup` does the same to this one.


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips")
    parser.addoption("--save-settled", metavar="FILE", help="list the tests that need no second run with the oracle")
    parser.addoption("--omit-settled", metavar="FILE", help="leave out the tests in such a list")


def pytest_collection_modifyitems(config, items):
    listed = config.getoption("--omit-settled")
    settled = set(Path(listed).read_text("utf-8").splitlines() if listed else ())

    def is_wanted(item):
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            return False
        named = all(os.environ.get(mark.args[0]) for mark in item.iter_markers("needs_variable"))
        return named and item.nodeid not in settled

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    if config.getoption("--slow"):
        items.sort(key=lambda item: (*LONGEST_FILES, item.path.name).index(item.path.name))


def note_if_settled(item, report):
    """A test is settled once it has passed, unless another NumPy, MindSpore or a real server could change that."""
    file = item.config.getoption("--save-settled")
    if not file or report.when != "call" or not report.passed or not item.nodeid.startswith(WITHOUT_ARRAYS):
        return
    # The request's names include the fixtures that were asked for while the test ran.
    used_a_server = {"s3", "seaweedfs"} & set(item._request.fixturenames)
    if not used_a_server and "mindspore" not in item.path.read_text("utf-8").lower():
        with open(file, "a", encoding="utf-8") as settled:
            print(item.nodeid, file=settled)


def refuse_skip(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    note_if_settled(item, report)
    return refuse_skip(item.config, report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip(collector.config, (yield))


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """Each test has its own job records, cache, card locks and pipeline settings."""
    home = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("MSLAUNCH_HOME", str(home / "home"))
    monkeypatch.setenv("MSLAUNCH_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("MSLAUNCH_CARD_LOCKS", str(home / "cards"))
    vars(engine.settings).update(vars(engine.Settings()))


@pytest.fixture
def effort(pytestconfig):
    """`effort(500, 3000)` is the second number under --slow, so that a long run takes the place of the short one."""
    return lambda quick, thorough: thorough if pytestconfig.getoption("--slow") else quick


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    """A new, empty bucket, with the environment pointing at its server."""
    point_at(s3, monkeypatch)
    return s3.new_bucket()


@pytest.fixture
def minio(s3):
    """For what moto cannot show, such as refused keys."""
    if not s3.is_minio:
        pytest.skip("needs MinIO: put conda-forge's minio-server on PATH")
    return s3


@pytest.fixture(scope="session")
def ms():
    """The real MindSpore, as the oracle. Never call `mslaunch.activate()` in this process: it would rebind it."""
    return pytest.importorskip("mindspore", reason="needs MindSpore 2.10, with numpy<2, as the oracle")


@pytest.fixture(scope="session")
def photo_files():
    """Sixteen real photographs, in colour and grey."""
    return sorted((ROOT / "jobs/imagenet").rglob("*.jpg"))
