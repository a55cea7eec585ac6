# yaml-language-server: $schema=schema.json
# Trajectory GRPO teaches a 135M-parameter model to cross a small frozen lake, on a CPU.
exp_name: frozen_lake
output_dir: ./output/${exp_name}
seed: 42
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct

max_steps: 70
eval_steps: 35
save_steps: 70
max_ckpt_to_keep: 1

rollout_batch_size: 128
val_batch_size: 200
rollout_task_size: 200
sequence_length: 256

adv_estimator: grpo
entropy_loss_coef: 0.05
batch_adjust_mode: keep

actor_train:
  # Episodes that begin alike are computed once, if they are in one micro-batch.
  max_tokens_per_microbatch_in_train: 32768
  training_args:
    learning_rate: 3.0e-5
    lr_scheduler_type: constant
    # One update a step, on all rows.
    per_device_train_batch_size: 256

train_env_manager:
  tags: [Lake]
  # With fewer maps a step and fewer steps, whether the model learns depends on the seed.
  num_env_groups: 16
  group_size: 8
  generating_args: {temperature: 1.0, top_p: 1.0, top_k: 0}

val_env_manager:
  tags: [Lake]
  num_env_groups: 200

custom_envs:
  Lake:
    env_type: frozen_lake
    max_steps: 2
    # An action is one word, and that is one token.
    max_tokens_per_step: 1
    agent_system_template: You play a game. Answer with one word.
    agent_template: "{observation}\nLeft, Right, Up or Down?"
    env_config:
      # The goal is always in the opposite corner, and a hole often blocks one of the two ways.
      size: 2
      min_moves: 2
      is_slippery: false
      format_penalty: -0.2
      env_instruction: Walk to the goal.
      action_pattern: ^(.*)$
      grid_lookup: {0: " you", 1: " ice", 2: " hole", 3: " goal", 4: " fallen", 5: " won"}
