"""Points other S3 clients in a job (s3fs, and so pandas; boto3) at the job's endpoint, in a dialect that OBS takes."""

import json
import os
from urllib.parse import urlsplit

from mslaunch.storage.base import settings
from mslaunch.storage.errors import NoEndpoint


def variables() -> dict[str, str]:
    """To add to a job's environment. What the user has set stays."""
    try:
        endpoint = settings.endpoint()
    except NoEndpoint:
        return {}
    if endpoint.url in settings.AWS:  # They need no help to find it, and a script may have a store of its own.
        wanted = {"FSSPEC_S3": json.dumps({"use_listings_cache": False})}
        if endpoint.region and settings.named_address():
            wanted["AWS_DEFAULT_REGION"] = endpoint.region  # boto3 does not read AWS_REGION
        return {name: value for name, value in wanted.items() if name not in os.environ}
    is_obs = (urlsplit(endpoint.url).hostname or "").startswith("obs.")
    addressing = "virtual" if endpoint.addressing == "auto" and is_obs else endpoint.addressing
    s3fs = {
        "use_listings_cache": False,  # it never expires, so one rank would not see what another wrote
        "config_kwargs": {"s3": {"addressing_style": addressing}},
        **({} if endpoint.verify_tls else {"client_kwargs": {"verify": False}}),
    }
    wanted = {
        "AWS_ENDPOINT_URL": endpoint.url,
        "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
        "AWS_RESPONSE_CHECKSUM_VALIDATION": "when_required",
        "FSSPEC_S3": json.dumps(s3fs),
    }
    return {name: value for name, value in wanted.items() if name not in os.environ}
