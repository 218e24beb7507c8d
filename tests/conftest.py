import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from mslaunch.pipeline.engine import settings as engine
from support import ROOT
from support.servers import s3_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# No test may find the developer's own keys or endpoint, or ask a metadata service for them.
for name in [name for name in os.environ if name.startswith(("AWS_", "S3_"))]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)

# A shell ignores SIGINT for a command that it starts in the background, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def refuse_skip(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return refuse_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip(collector.config, (yield))


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """Each test has its own job records, cache and pipeline settings."""
    home = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("MSLAUNCH_HOME", str(home / "home"))
    monkeypatch.setenv("MSLAUNCH_CACHE_DIR", str(home / "cache"))
    vars(engine.settings).update(vars(engine.Settings()))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    """A new, empty bucket, with the environment pointing at its server."""
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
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
