# yaml-language-server: $schema=schema.json
# The quick start, training only a low-rank adapter.
defaults:
  - quickstart@_here_

exp_name: lora
output_dir: ./output/lora

actor_train:
  model_args:
    lora_target: all-linear
    lora_rank: 8
  training_args:
    learning_rate: 7.0e-4
