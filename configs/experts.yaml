# yaml-language-server: $schema=schema.json
# The quick start's sums for a mixture of experts of 1.3B parameters, which LoRA fits on a laptop.
defaults:
  - lora@_here_

exp_name: experts
output_dir: ./output/experts
pretrain: ibm-granite/granite-3.1-1b-a400m-instruct

max_steps: 6
eval_steps: 6
rollout_batch_size: 8
# Its template adds a long system message.
prompt_length: 128
# The model repeats the question, which mostly does not fit. With fewer tokens, it may never be rewarded.
response_length: 11

actor_train:
  training_args:
    per_device_train_batch_size: 32
