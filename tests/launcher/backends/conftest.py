import pytest

from mslaunch.launcher.backends.testing import User

pytest.register_assert_rewrite("backends.chains", "backends.enclosure")


@pytest.fixture
def user(engine, tmp_path):
    """Someone with a code folder and a bucket, on the machine of the module's `engine`."""
    with engine.network():
        user = User(engine, tmp_path)
        user.home.mkdir()
        for name in ("kits", "images"):  # mslaunch is packed once for a module, and unpacked once for each image.
            (engine.folder / name).mkdir(exist_ok=True)
            (user.home / name).symlink_to(engine.folder / name)
        yield user
        engine.clear()
