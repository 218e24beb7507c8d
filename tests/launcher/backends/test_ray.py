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
        engine.libraries = ["ray.job_submission"]
        engine.clear = lambda: [api(engine, f"jobs/{name}/stop", "POST") for name in unfinished(engine)]
        yield engine


def api(engine, path, method="GET"):
    import requests

    token = {"Authorization": f"Bearer {engine.env['RAY_AUTH_TOKEN']}"}
    reply = requests.request(method, f"{ADDRESS}/api/{path}", headers=token, timeout=60)
    reply.raise_for_status()
    return reply.json()


def unfinished(engine):
    return [job["submission_id"] for job in api(engine, "jobs/") if job["status"] in ("PENDING", "RUNNING")]


def point_rays_variables_elsewhere(user):
    """The job's address must overrule them."""
    user.env |= dict.fromkeys(["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"], user.engine.store.endpoint)


class TestRay(EnclosedSuite):
    def held(self, user):
        return unfinished(user.engine)


def test_a_job_that_ray_stops_saves_first_and_leaves_no_key_on_the_cluster(user):
    point_rays_variables_elsewhere(user)
    job_id = start_training(user, nodes=2)
    assert SECRET_KEY not in str(api(user.engine, "jobs/"))
    assert not user.engine.run("grep", "-rlFs", "-D", "skip", SECRET_KEY, "/run/ray", check=False).stdout
    api(user.engine, f"jobs/{job_id}-1/stop", "POST")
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


def test_an_interpreter_that_the_nodes_lack_is_named_and_rays_variables_are_left_alone(user):
    point_rays_variables_elsewhere(user)
    script = """if True:
        import sys
        from mslaunch import launcher

        changed = []
        sys.addaudithook(lambda event, what: event in ("os.putenv", "os.unsetenv") and changed.append(what[0]))
        status = launcher.submit(sys.argv[1]).wait(200)
        print(status.state, [name for name in changed if name.endswith(b"_ADDRESS")], status.reason)
    """
    job = user.write(options={"python": f"{sys.executable}9"})
    said = user.engine.run(sys.executable, "-c", script, job, env=user.env).stdout
    assert said.startswith("failed [] ") and f"{sys.executable}9" in said
