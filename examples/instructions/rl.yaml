# GRPO against the constraints' checker, from the second SFT run. `run` gives the model and the paths.
exp_name: instructions-rl
max_steps: 16
eval_steps: 16
max_ckpt_to_keep: 1
keep_best_checkpoint: false

adv_estimator: grpo
# A mean within each response would favour the short ones among the right.
loss_agg_mode: token-mean
rollout_batch_size: 16
num_return_sequences_in_group: 4
prompt_length: 256
response_length: 384

actor_train:
  training_args:
    learning_rate: 4.0e-5
    lr_scheduler_type: linear
    warmup_steps: 2
    per_device_train_batch_size: 64
  data_args: {question: prompt}
actor_infer:
  generating_args: {temperature: 0.7, top_p: 1.0, top_k: 0}

validation:
  generating_args: {temperature: 0}
rewards:
  instructions:
    worker_cls: ifeval
    # Longer replies repeat more. In a group whose scores are equal the penalty is all that differs,
    # so it would teach the model to be short.
    repetition_penalty_weight: 0
