# Runs as it is, on the photos beside this file. With the photos in a bucket, at s3://data/photos:
#   mslaunch submit job.yaml --set storage.root=s3://data
name: imagenet
command: python train.py --epochs 5
datasets:
  - url: photos
    path: /cache/sfs/data/imagenet
outputs:
  - path: /cache/output
    url: runs/{job_id}
