# A text recogniser on MindOCR, by its own unedited entry script. In this folder, fetch the toolkit and make some data:
#   git clone https://github.com/mindspore-lab/mindocr toolkit
#   git -C toolkit checkout 6dd7792388e25436552fada9553215453693e610
#   pip install "mindspore<2.6" -r toolkit/requirements.txt "huggingface_hub<1"
#   python make_data.py data
name: mindocr
command: python toolkit/tools/train.py --config tiny.yaml
datasets:
  - url: data
    path: /cache/data
outputs:
  - url: runs/{job_id}
    path: /cache/output
retries: 1
resume_args: --opt model.resume={checkpoint}
