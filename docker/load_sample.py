"""Makes the stack's buckets and loads the sample. Running it again changes nothing that is there already."""

import os
import sys
from pathlib import Path

import urllib3
from minio import Minio

BUCKETS = ("data", "runs")


def main(address: str, photos: Path) -> None:
    # The server starts at the same moment, and gets about two minutes.
    patience = urllib3.Retry(total=60, backoff_factor=0.1, backoff_max=2, status_forcelist=[503])
    client = Minio(
        endpoint=address,
        access_key=os.environ["MINIO_ROOT_USER"],
        secret_key=os.environ["MINIO_ROOT_PASSWORD"],
        secure=False,
        http_client=urllib3.PoolManager(timeout=30, retries=patience),
    )
    for bucket in BUCKETS:
        if not client.bucket_exists(bucket_name=bucket):
            client.make_bucket(bucket_name=bucket)
    present = {item.object_name for item in client.list_objects(bucket_name="data", prefix="photos/", recursive=True)}
    files = {f"photos/{file.relative_to(photos).as_posix()}": file for file in photos.rglob("*") if file.is_file()}
    for key in sorted(files.keys() - present):
        client.fput_object(bucket_name="data", object_name=key, file_path=str(files[key]))
    print(f"Ready: the buckets {' and '.join(BUCKETS)}, with {len(files)} files in s3://data/photos.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
