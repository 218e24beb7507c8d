# Needs MindSpore. First make a stand-in for MNIST, or put the real four files in jobs/lenet/mnist:
#   python jobs/lenet/draw_digits.py jobs/lenet/mnist
name: lenet
command: python train.py --epochs 3
datasets:
  - url: mnist
outputs:
  - path: /cache/output
    url: runs/{job_id}
# As on ModelArts, the script gets URLs and does its own copying.
arguments:
  data_url: url
  train_url: url
