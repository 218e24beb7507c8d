import pytest
from backends.enclosure import ABSENT_IMAGE, IMAGE, EnclosedSuite, enclosed, real_engine

pytestmark = real_engine


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with enclosed("podman", tmp_path_factory.mktemp("podman")) as engine:
        engine.job_keys = {"backend": "docker", "docker": {"image": IMAGE, "program": "podman"}}
        engine.clear = lambda: engine.run("podman", "rm", "--all", "--force", "--time=0", check=False)
        yield engine


class TestPodman(EnclosedSuite):
    def held(self, user):
        return user.engine.run("podman", "ps", "--all", "--quiet").stdout or list(user.home.glob("work/*"))


def test_a_missing_image_is_reported_in_podmans_words(user):
    assert "podman says: Trying to pull" in user.refusal(options={"image": ABSENT_IMAGE})
    assert not TestPodman().held(user)
