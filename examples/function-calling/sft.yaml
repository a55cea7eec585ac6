# One pass over all labelled requests. Paths are from this folder, and the scripts give their own.
pipeline: sft
exp_name: function-calling
output_dir: output/all-labels
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct
sequence_length: 256
prompt_key: request
response_key: call
eval_steps: 50
save_steps: 100
max_ckpt_to_keep: 1

actor_train:
  training_args:
    learning_rate: 5.0e-4
    lr_scheduler_type: linear
    warmup_steps: 10
    per_device_train_batch_size: 32
  data_args:
    file_name: data/train.jsonl
