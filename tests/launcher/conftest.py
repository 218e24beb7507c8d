import pytest

from support.jobs import Project, environment_without


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.stop_all()


@pytest.fixture(scope="session")
def python_without_mindspore(tmp_path_factory):
    return environment_without("mindspore", tmp_path_factory.mktemp("venv"))
