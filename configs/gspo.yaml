# yaml-language-server: $schema=schema.json
# GSPO: one probability ratio for each response, the geometric mean of its tokens' ratios.
# Model, data and sizes are the quick start's.
defaults:
  - quickstart@_here_

exp_name: gspo
output_dir: ./output/gspo

adv_estimator: grpo
importance_sampling: seq
loss_agg_mode: seq-mean-token-mean
# A mean over tokens moves less than one token does, so the clip is narrower than PPO's.
pg_clip: 0.05

actor_train:
  training_args:
    # Two updates a step. With one, the ratio is always 1 and GSPO is GRPO.
    per_device_train_batch_size: 32
