# yaml-language-server: $schema=schema.json
# Reinforce++ with a baseline: the group's mean is subtracted, a KL penalty enters each token's
# reward, and advantages are whitened over the whole batch. Model, data and sizes are the quick
# start's.
defaults:
  - quickstart@_here_

exp_name: reinforce_plus_plus
output_dir: ./output/reinforce_plus_plus

adv_estimator: reinforce
norm_mean_type: group
whiten_advantages: true
add_token_level_kl: true
init_kl_coef: 0.001
