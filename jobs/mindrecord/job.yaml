# Converts the photos in a bucket to MindRecord, then trains on them with four ranks. With MinIO or another store in
# AWS_ENDPOINT_URL, its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a bucket named "data":
#   mslaunch cp jobs/imagenet/photos s3://data/photos
#   mslaunch submit jobs/mindrecord/job.yaml
name: mindrecord
command: python train.py --epochs 5
procs_per_node: 4
storage:
  root: s3://data
env:
  BUCKET: s3://data
outputs:
  - path: /cache/output
    url: runs/{job_id}
