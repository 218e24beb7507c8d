"""The tests that every back end passes, for pytest. They need the `backend-tests` extra."""

from mslaunch.extras import require

require("minio", "backend-tests")
require("pytest", "backend-tests").register_assert_rewrite(f"{__name__}.suite", f"{__name__}.user")

from mslaunch.launcher.backends.testing.suite import BackendSuite, start_training  # noqa: E402
from mslaunch.launcher.backends.testing.user import Engine, S3Server, User  # noqa: E402

__all__ = ["BackendSuite", "Engine", "S3Server", "User", "start_training"]
