# An image classifier on MindCV, by its own unedited entry script. In this folder, fetch the toolkit and make some data:
#   git clone https://github.com/mindspore-lab/mindcv toolkit
#   git -C toolkit checkout 51b0636da1e38a44a52edf76cf314d1c7c18883a
#   pip install mindspore tqdm
#   python make_data.py data
name: mindcv
command: python toolkit/train.py --config tiny.yaml
datasets:
  - url: data
    path: /cache/data
outputs:
  - url: runs/{job_id}
    path: /cache/output
retries: 1
resume_args: --ckpt_path {checkpoint} --resume_opt True
