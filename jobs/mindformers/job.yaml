# A language model on MindFormers, by its own unedited entry script. In this folder, fetch the toolkit and make some data:
#   git clone https://github.com/mindspore-lab/mindformers toolkit
#   git -C toolkit checkout fd4deebc1606a02fd24c3b359a889cd0c966e72b
#   pip install mindspore -r toolkit/requirements.txt
#   python make_data.py data
name: mindformers
# The script takes relative paths from its own folder.
command: python toolkit/run_mindformer.py --config ../tiny.yaml --register_path ..
datasets:
  - url: data
    path: /cache/data
outputs:
  - url: runs/{job_id}
    path: /cache/output
retries: 1
resume_args: --load_checkpoint {checkpoint} --resume_training True
