import sys

import pytest
from backends.enclosure import EnclosedSuite, enclosed, real_engine

from mslaunch.launcher.backends.testing import start_training
from support.servers import SECRET_KEY

pytestmark = real_engine
ADDRESS = "http://127.0.0.1:19331"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with enclosed("ray", tmp_path_factory.mktemp("ray")) as engine:
        engine.job_keys = {"backend": "ray", "ray": {"address": ADDRESS}}
        yield engine


def api(user, path, method="GET"):
    import requests

    token = {"Authorization": f"Bearer {user.engine.env['RAY_AUTH_TOKEN']}"}
    reply = requests.request(method, f"{ADDRESS}/api/{path}", headers=token, timeout=60)
    reply.raise_for_status()
    return reply.json()


class TestRay(EnclosedSuite):
    def held(self, user):
        return [job for job in api(user, "jobs/") if job["status"] in ("PENDING", "RUNNING")]


def test_a_job_that_ray_stops_saves_first_and_leaves_no_key_on_the_cluster(user):
    job_id = start_training(user, nodes=2)
    assert SECRET_KEY not in str(api(user, "jobs/"))
    assert not user.engine.run("grep", "-rlFs", "-D", "skip", SECRET_KEY, "/run/ray", check=False).stdout
    api(user, f"jobs/{job_id}-1/stop", "POST")
    _, status = user.follow(job_id)
    assert (status["state"], status["cause"]) == ("failed", "preempted"), status
    assert user.bucket.keys("out/saved") == ["out/saved-0", "out/saved-1"]


def test_a_request_that_no_node_fits_is_reported_with_rays_verdict(user):
    said = user.refusal(resources={"gpus": 8}, options={"scale_timeout": 0})
    assert "INFEASIBLE" in said and "'GPU': 8" in said
    TestRay().assert_cleaned_up(user)


def test_a_refused_token_is_reported_in_rays_words(user):
    user.env["RAY_AUTH_TOKEN"] = "wrong"
    said = user.refusal()
    assert "Ray says: " in said and "Invalid authentication token" in said


def test_the_jobs_address_overrules_rays_variables_and_they_are_left_alone(user):
    user.env |= dict.fromkeys(["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"], user.engine.store.endpoint)
    script = """if True:
        import sys
        from mslaunch import launcher

        changed = []
        sys.addaudithook(lambda event, what: event in ("os.putenv", "os.unsetenv") and changed.append(what[0]))
        status = launcher.submit(sys.argv[1]).wait(200)
        print(status.state, [name for name in changed if name.endswith(b"_ADDRESS")])
    """
    assert user.engine.run(sys.executable, "-c", script, user.write(), env=user.env).stdout == "succeeded []\n"


def test_an_interpreter_that_the_nodes_lack_is_named(user):
    assert f"{sys.executable}9" in user.refusal(options={"python": f"{sys.executable}9"})
