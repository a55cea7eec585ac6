# yaml-language-server: $schema=schema.json
# One of GEM's games, through the Python adapter. `python3` needs the package gem-llm.
exp_name: gem
output_dir: ./output/gem
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct

max_steps: 8
eval_steps: 8
max_ckpt_to_keep: 1

rollout_batch_size: 32
val_batch_size: 32
sequence_length: 512

adv_estimator: grpo
batch_adjust_mode: keep

actor_train:
  max_tokens_per_microbatch_in_train: 8192
  training_args:
    learning_rate: 3.0e-5
    lr_scheduler_type: constant
    per_device_train_batch_size: 32

train_env_manager:
  tags: [Guess]
  num_env_groups: 2
  group_size: 16
  generating_args: {temperature: 1.0, top_p: 1.0, top_k: 0, stop_strings: ["}"]}

val_env_manager:
  tags: [Guess]
  num_env_groups: 32

custom_envs:
  Guess:
    env_type: game:GuessTheNumber-v0-easy
    max_steps: 3
    max_tokens_per_step: 16
    env_config: {min_number: 1, max_number: 5, max_turns: 3}
    agent_system_template: 'Reply with only a guess, such as \boxed{2}.'
    agent_template: '{observation} Write it as \boxed{{N}}.'
