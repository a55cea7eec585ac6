# yaml-language-server: $schema=schema.json
# GiGPO on the same lake. Each turn is a row, and is also compared with others from the same state.
defaults:
  - frozen_lake@_here_

exp_name: frozen_lake_gigpo
max_steps: 40
eval_steps: 20
save_steps: 40

adv_estimator: gigpo
reward_normalization: {grouping: traj_group_id, method: mean_std}

train_env_manager: {num_env_groups: 8, group_size: 16}

custom_envs:
  Lake:
    env_manager_cls: step
    agent_template: "{env_instruction}\n{current_observation}\nLeft, Right, Up or Down?"
