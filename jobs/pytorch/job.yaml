# Needs PyTorch.
name: pytorch
command: python train.py --epochs 4
datasets:
  - url: ../imagenet/photos
    path: /cache/data
outputs:
  - path: /cache/output
    url: runs/{job_id}
