# A narrow SVTR with a CTC head that reads three digits, small enough for a CPU.
system:
  mode: 1
  distribute: False
  seed: 1
  log_interval: 1
  val_while_train: True
  drop_overflow_update: False
  ckpt_save_policy: latest_k

model:
  type: rec
  resume: False  # --opt can only change a key that is here.
  transform: null
  backbone:
    name: rec_svtr
    img_size: [32, 64]
    embed_dim: [8, 8, 8]
    depth: [1, 1, 1]
    num_heads: [1, 1, 1]
    mixer: [Global, Global, Global]
    out_channels: 16
  neck: {name: Img2Seq}
  head: {name: CTCHead, out_channels: 37}

loss: {name: CTCLoss, pred_seq_len: 16, max_label_len: 4, batch_size: 4}
postprocess: {name: RecCTCLabelDecode}
metric: {name: RecMetric, main_indicator: acc}
scheduler: {scheduler: constant, lr: 0.001, num_epochs: 2, warmup_epochs: 0}
optimizer: {opt: momentum, momentum: 0.9, weight_decay: 0.0}
loss_scaler: {type: static, loss_scale: 1}

train:
  ckpt_save_dir: /cache/output
  dataset_sink_mode: False
  dataset:
    type: RecDataset
    dataset_root: /cache/data
    data_dir: images
    label_file: train.txt
    shuffle: True
    transform_pipeline: &steps
      - DecodeImage: {img_mode: RGB, to_float32: False}
      - RecCTCLabelEncode: {max_text_len: 4}
      - NormalizeImage: {is_hwc: True, mean: [128.0, 128.0, 128.0], std: [128.0, 128.0, 128.0]}
      - ToCHWImage:
    output_columns: [image, text_seq]
    net_input_column_index: [0]
    label_column_index: [1]
  loader: {shuffle: True, batch_size: 4, drop_remainder: True, num_workers: 1}

eval:
  dataset_sink_mode: False
  dataset:
    type: RecDataset
    dataset_root: /cache/data
    data_dir: images
    label_file: val.txt
    shuffle: False
    transform_pipeline: *steps
    output_columns: [image, text_padded, text_length]
    net_input_column_index: [0]
    label_column_index: [1, 2]
  loader: {shuffle: False, batch_size: 4, drop_remainder: False, num_workers: 1}
