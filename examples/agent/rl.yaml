# yaml-language-server: $schema=../../configs/schema.json
# GRPO teaches the model to go on looking up deputies until it finds one who is in.
exp_name: agent
output_dir: ./output/agent/final
pretrain: ./output/agent/sft

agent:
  file: examples/agent/agent.py

max_steps: 16
eval_steps: 8
max_ckpt_to_keep: 1
rollout_batch_size: 16
num_return_sequences_in_group: 4
sequence_length: 384
response_length: 48
adv_estimator: grpo
# Without it the model settles on one number of look-ups, and stops trying others.
entropy_loss_coef: 0.05

actor_train:
  training_args:
    learning_rate: 2.0e-5
    lr_scheduler_type: linear
    per_device_train_batch_size: 64
  data_args:
    file_name: output/agent/data/train.jsonl

actor_infer:
  generating_args: {temperature: 1.0, top_p: 1.0, top_k: 0}

validation:
  data_args:
    file_name: output/agent/data/validation.jsonl
  generating_args: {temperature: 0.0, num_return_sequences: 1}
