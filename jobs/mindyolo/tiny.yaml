# A five-layer network with YOLOv4's head and loss, small enough for a CPU.
device_target: CPU
ms_mode: 1
ms_jit: False
save_dir: /cache/output
epochs: 2
per_batch_size: 4
img_size: 64
log_interval: 1
summary: False

data:
  dataset_name: boxes
  train_set: /cache/data/train.txt
  nc: 2
  names: [red, green]
  num_parallel_workers: 1
  train_transforms:
    - {func_name: letterbox, scaleup: True}
    - {func_name: fliplr, prob: 0.5}
    - {func_name: label_norm, xyxy2xywh_: True}
    - {func_name: label_pad, padding_size: 4, padding_value: -1}
    - {func_name: image_norm, scale: 255.0}
    - {func_name: image_transpose, bgr2rgb: True, hwc2chw: True}

network:
  model_name: yolov4
  depth_multiple: 1.0
  width_multiple: 1.0
  stride: [32, 16, 8]
  anchors: [[32, 32], [32, 48], [48, 32], [16, 16], [16, 24], [24, 16], [8, 8], [8, 12], [12, 8]]
  backbone:
    - [-1, 1, ConvNormAct, [8, 3, 2]]
    - [-1, 1, ConvNormAct, [8, 3, 2]]
    - [-1, 1, ConvNormAct, [16, 3, 2]]
    - [-1, 1, ConvNormAct, [16, 3, 2]]
    - [-1, 1, ConvNormAct, [16, 3, 2]]
  head:
    - [[4, 3, 2], 1, YOLOv4Head, [nc, anchors]]

optimizer: {optimizer: momentum, lr_init: 0.001, momentum: 0.9, nesterov: False, loss_scale: 1.0}
loss: {name: YOLOv4Loss, box: 1.0, obj: 1.0, cls: 1.0, ignore_threshold: 0.7, iou_threshold: 0.2, label_smoothing: 0.0}
