# A Llama of one narrow layer, small enough for a CPU.
seed: 1
run_mode: train
output_dir: /cache/output
load_checkpoint: ""
resume_training: False
use_parallel: False
context: {mode: 0, device_target: CPU}
parallel: {parallel_mode: 0}
parallel_config: {data_parallel: 1, model_parallel: 1, pipeline_stage: 1, micro_batch_num: 1}
recompute_config: {recompute: False}

trainer: {type: CausalLanguageModelingTrainer, model_name: llama_tiny}
runner_config: {epochs: 2, batch_size: 4, sink_mode: False, sink_size: 1}
runner_wrapper: {type: CpuStep, auto_register: cpu_step.CpuStep, scale_sense: 1.0, use_clip_grad: False}
optimizer: {type: AdamW, learning_rate: 0.001}
lr_schedule: {type: CosineWithWarmUpLR, learning_rate: 0.001, warmup_ratio: 0, total_steps: -1}
callbacks:
  - {type: MFLossMonitor}
  - {type: CheckpointMonitor, prefix: tiny, save_checkpoint_steps: 128, integrated_save: False}

model:
  arch: {type: LlamaForCausalLM}
  model_config:
    type: LlamaConfig
    vocab_size: 32
    seq_length: 16
    hidden_size: 16
    intermediate_size: 32
    num_layers: 1
    num_heads: 2
    compute_dtype: float32
    param_init_type: float32
    fused_rms_norm: False
    use_rope_slice: True  # The default needs a broadcast that the CPU lacks.

train_dataset: &data
  data_loader: {type: MindDataset, dataset_dir: /cache/data, shuffle: True}
  input_columns: [input_ids]
  num_parallel_workers: 1
  python_multiprocessing: False
  drop_remainder: True
  repeat: 1
  numa_enable: False
  prefetch_size: 1
train_dataset_task: {type: CausalLanguageModelDataset, dataset_config: *data}
