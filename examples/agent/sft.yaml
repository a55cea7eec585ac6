# yaml-language-server: $schema=../../configs/schema.json
# Teaches the form of a tool call, from a player who stops at random.
pipeline: sft
exp_name: agent-sft
output_dir: ./output/agent/sft
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct
# The model's own template has no place for tools.
global_template: chatml_tools
sequence_length: 384
max_ckpt_to_keep: 1

actor_train:
  training_args:
    learning_rate: 1.5e-4
    lr_scheduler_type: linear
    per_device_train_batch_size: 8
    num_train_epochs: 1
  data_args:
    file_name: output/agent/data/demonstrations.jsonl
    messages: messages
