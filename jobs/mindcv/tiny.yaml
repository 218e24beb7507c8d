# Small enough for a CPU. The keys are the options of MindCV's train.py.
mode: 1
device_target: CPU
data_dir: /cache/data
ckpt_save_dir: /cache/output
dataset: imagenet
model: squeezenet1_1
num_classes: 3
image_resize: 32
batch_size: 4
num_parallel_workers: 1
epoch_size: 2
dataset_sink_mode: False
val_while_train: True
log_interval: 1
opt: momentum
scheduler: constant
lr: 0.001
