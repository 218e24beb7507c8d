# A detector on MindYOLO, by its own unedited entry script. In this folder, fetch the toolkit and make some data:
#   git clone https://github.com/mindspore-lab/mindyolo toolkit
#   git -C toolkit checkout 67288e576757aaf466f72b1786e6d72471048332
#   pip install mindspore tqdm pycocotools "setuptools<80"
#   python make_data.py data
name: mindyolo
command: python toolkit/train.py --config tiny.yaml
datasets:
  - url: data
    path: /cache/data
outputs:
  - url: runs/{job_id}
    path: /cache/output
retries: 1
# MindYOLO can only load weights: it then counts its epochs from 1 again, with a new optimizer.
resume_args: --weight {checkpoint}
