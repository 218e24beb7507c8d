import pytest

pytest.register_assert_rewrite("backends.enclosure", "backends.suite")


@pytest.fixture
def user(engine, tmp_path):
    """Someone with a code folder and a bucket, on the machine of the module's `engine`."""
    from backends.enclosure import User

    with engine.network():
        yield User(engine, tmp_path)
