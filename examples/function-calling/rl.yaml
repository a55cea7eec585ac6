# GRPO on requests whose calls only the grader sees.
exp_name: function-calling-rl
output_dir: output/final
pretrain: output/start
max_steps: 60
eval_steps: 30
save_steps: 50
max_ckpt_to_keep: 2
keep_best_checkpoint: false

adv_estimator: grpo
rollout_batch_size: 32
num_return_sequences_in_group: 8
rollout_task_size: 256
prompt_length: 128
response_length: 96

actor_train:
  training_args:
    learning_rate: 6.0e-5
    lr_scheduler_type: linear
    warmup_steps: 4
    per_device_train_batch_size: 256
  data_args: {file_name: data/rest.jsonl, question: request, ground_truth: call}
actor_infer:
  # After SFT on so few rows the model is too sure of itself, and at 1.0 its samples vary less.
  generating_args: {temperature: 1.3, top_p: 1.0, top_k: 0}

validation:
  data_args: {file_name: data/tuning.jsonl}
  generating_args: {temperature: 0}
rewards:
  calls:
    worker_cls: python
    grader_file: calls.py
    component_weights: {arguments: 1, function: 0.5}
