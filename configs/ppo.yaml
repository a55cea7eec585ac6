# yaml-language-server: $schema=schema.json
# PPO: a critic learns the value of each token, and GAE turns its values into advantages.
# Model, data and sizes are the quick start's.
defaults:
  - quickstart@_here_

exp_name: ppo
output_dir: ./output/ppo

adv_estimator: gae
gamma: 1.0
lambd: 1.0
whiten_advantages: true

# The critic is this model with a new value head.
reward_pretrain: ${pretrain}
critic:
  training_args:
    learning_rate: 5.0e-5
    lr_scheduler_type: constant
    per_device_train_batch_size: 32
