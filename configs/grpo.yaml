# yaml-language-server: $schema=schema.json
# GRPO as in DeepSeekMath: rewards standardised within each group, and a KL term against the initial
# model. Model, data and sizes are the quick start's.
defaults:
  - quickstart@_here_

exp_name: grpo
output_dir: ./output/grpo

adv_estimator: grpo
use_kl_loss: true
kl_loss_coef: 0.001
