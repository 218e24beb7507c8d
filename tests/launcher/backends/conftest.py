import pytest

from mslaunch.launcher.backends.testing import User

pytest.register_assert_rewrite("backends.chains", "backends.enclosure")


@pytest.fixture
def user(engine, tmp_path):
    """Someone with a code folder and a bucket, on the machine of the module's `engine`."""
    with engine.network():
        yield User(engine, tmp_path)
