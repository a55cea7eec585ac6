# yaml-language-server: $schema=schema.json
# GRPO teaches a 135M-parameter model to answer small sums, on a CPU, in a minute or two.
exp_name: quickstart
output_dir: ./output/quickstart
seed: 42
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct

max_steps: 12
eval_steps: 12
save_steps: 12
max_ckpt_to_keep: 1

# Each step samples 8 responses to each of 8 questions.
rollout_batch_size: 8
num_return_sequences_in_group: 8
prompt_length: 64
response_length: 32

adv_estimator: grpo

actor_train:
  model_args:
    dtype: bf16
  training_args:
    learning_rate: 3.0e-5
    lr_scheduler_type: constant
    # One update a step, on all 64 responses.
    per_device_train_batch_size: 64
  data_args:
    file_name: configs/data/arithmetic_train.jsonl
    messages: messages

actor_infer:
  model_args:
    dtype: bf16
  generating_args:
    temperature: 1.0
    top_p: 1.0
    top_k: 0

validation:
  data_args:
    file_name: configs/data/arithmetic_validation.jsonl
  generating_args:
    temperature: 1.0
    top_p: 1.0
    top_k: 0
    num_return_sequences: 2

rewards:
  arithmetic:
    worker_cls: math
