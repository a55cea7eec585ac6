# RLOO against the constraints' checker, from the SFT run. `run` gives the model and the paths.
exp_name: instructions-rl
# Short replies break fewer constraints, so more steps or a higher rate shorten them.
max_steps: 6
max_ckpt_to_keep: 1

# GRPO divides by a group's deviation. Where the scores are equal, that would blow up the grader's
# small penalty for repetition, and teach the model to be short.
adv_estimator: rloo
# A mean within each response would favour the short ones among the right.
loss_agg_mode: token-mean
rollout_batch_size: 12
num_return_sequences_in_group: 4
prompt_length: 256
response_length: 384

actor_train:
  training_args:
    learning_rate: 3.0e-5
    lr_scheduler_type: linear
    warmup_steps: 0
    per_device_train_batch_size: 48
  data_args: {question: prompt}
# Greedy replies fail most often by running in circles, which a high temperature would hide.
actor_infer:
  generating_args: {temperature: 0.5, top_p: 1.0, top_k: 0}

rewards:
  instructions:
    worker_cls: ifeval
