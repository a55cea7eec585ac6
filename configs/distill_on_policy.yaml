# yaml-language-server: $schema=schema.json
# The quick start's model samples, and a 360M-parameter teacher scores each token. The reward is
# only reported; with `use_opd` in place of `is_pure_opd`, it is trained on too.
defaults:
  - quickstart@_here_

exp_name: distill_on_policy
output_dir: ./output/distill_on_policy

is_pure_opd: true
adv_estimator: reinforce
rollout_batch_size: 32
num_return_sequences_in_group: 1

actor_train:
  training_args:
    per_device_train_batch_size: 32

teacher:
  larger:
    model_args:
      model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
