# Most demonstrations are short, and leave the replies shorter than they were. The longest undo that.
defaults:
  - sft@_here_

exp_name: instructions-long

actor_train:
  training_args:
    learning_rate: 2.0e-4
    warmup_steps: 2
    per_device_train_batch_size: 8
