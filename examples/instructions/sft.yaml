# One pass over the model's own replies, edited to meet their constraints. `run` gives the paths.
pipeline: sft
exp_name: instructions-sft
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct
sequence_length: 640
prompt_key: prompt
response_key: response
max_ckpt_to_keep: 1

actor_train:
  training_args:
    learning_rate: 3.5e-4
    lr_scheduler_type: linear
    warmup_steps: 8
    per_device_train_batch_size: 12
