import os

import pytest

from support.jobs import Project, environment_without

# Otherwise each command and agent searches the tests' hundreds of packages for plugins.
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("shared-home")


@pytest.fixture
def project(tmp_path, shared_home):
    made = Project(tmp_path, shared_home)
    yield made
    made.stop_all()


@pytest.fixture(scope="session")
def python_without_mindspore(tmp_path_factory):
    return environment_without("mindspore", tmp_path_factory.mktemp("venv"))
