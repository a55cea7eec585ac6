# yaml-language-server: $schema=schema.json
# GiGPO on the same lake. Each turn is a row, and is also compared with others from the same state.
defaults:
  - frozen_lake@_here_

exp_name: frozen_lake_gigpo
adv_estimator: gigpo
reward_normalization: {grouping: traj_group_id, method: mean_std}

custom_envs:
  Lake:
    env_manager_cls: step
    agent_template: "{env_instruction}\n{current_observation}\nLeft, Right, Up or Down?"
