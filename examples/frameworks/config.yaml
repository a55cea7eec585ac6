# yaml-language-server: $schema=../../configs/schema.json
# Trains any agent of this folder. Give `agent.file` or `agent.command` on the command line.
exp_name: frameworks
output_dir: ./output/frameworks
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct
# This model's own template has no place for tools. Leave the line out for one such as Qwen3.
global_template: chatml_tools

max_steps: 24
max_ckpt_to_keep: 1
rollout_batch_size: 4
num_return_sequences_in_group: 4
sequence_length: 1024
response_length: 96
adv_estimator: grpo

agent:
  max_calls: 8

actor_train:
  training_args:
    learning_rate: 1.0e-5
    per_device_train_batch_size: 16
  data_args:
    file_name: configs/data/arithmetic_train.jsonl

actor_infer:
  generating_args: {temperature: 1.0, top_p: 1.0, top_k: 0}
