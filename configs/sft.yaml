# yaml-language-server: $schema=schema.json
# SFT teaches a 135M-parameter model to answer sums in one short sentence, on a CPU.
pipeline: sft
exp_name: sft
output_dir: ./output/sft
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct

eval_steps: 12
max_ckpt_to_keep: 1
sequence_length: 256

prompt_key: instruction
response_key: chosen

actor_train:
  training_args:
    learning_rate: 5.0e-5
    lr_scheduler_type: constant
    per_device_train_batch_size: 32
    num_train_epochs: 1
  data_args:
    file_name: configs/data/pairs_train.jsonl

validation:
  data_args:
    file_name: configs/data/pairs_validation.jsonl
