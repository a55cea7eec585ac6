# Four passes over 256 labelled requests: the model that RL starts from.
defaults:
  - sft@_here_

output_dir: output/start

actor_train:
  training_args:
    num_train_epochs: 4
    per_device_train_batch_size: 16
  data_args:
    file_name: data/labelled.jsonl
