# yaml-language-server: $schema=schema.json
# DPO teaches a 135M-parameter model to prefer answers in the first person, on a CPU.
pipeline: dpo
exp_name: dpo
output_dir: ./output/dpo
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct

eval_steps: 12
max_ckpt_to_keep: 1
sequence_length: 256

beta: 0.1
chosen_key: chosen
rejected_key: rejected

actor_train:
  training_args:
    learning_rate: 5.0e-6
    lr_scheduler_type: constant
    per_device_train_batch_size: 32
    num_train_epochs: 1
  data_args:
    file_name: configs/data/pairs_train.jsonl

validation:
  data_args:
    file_name: configs/data/pairs_validation.jsonl
