# yaml-language-server: $schema=schema.json
# DAPO: GRPO without a KL term, with a higher upper clip, a loss averaged over tokens, and dynamic
# sampling. Model, data and sizes are the quick start's.
defaults:
  - quickstart@_here_

exp_name: dapo
output_dir: ./output/dapo

adv_estimator: grpo
loss_agg_mode: token-mean
use_pg_clip_range: true
pg_clip_low: 0.2
pg_clip_high: 0.28

actor_train:
  training_args:
    # Two updates a step. With one, the ratio is always 1 and nothing is clipped.
    per_device_train_batch_size: 32

rewards:
  arithmetic:
    # A group whose responses are all right or all wrong teaches nothing: draw another prompt.
    query_filter_config:
      type: std_filter
      filter_args:
        std_threshold: 0
