# yaml-language-server: $schema=schema.json
# GRPO teaches a 135M-parameter model to answer small sums, on a CPU, in a few minutes.
exp_name: quickstart
output_dir: ./output/quickstart
seed: 42
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct

max_steps: 24
eval_steps: 24
save_steps: 24
max_ckpt_to_keep: 1

# Each step samples 4 responses to each of 16 questions.
rollout_batch_size: 16
num_return_sequences_in_group: 4
prompt_length: 64
response_length: 24

adv_estimator: grpo

actor_train:
  model_args:
    dtype: bf16
  training_args:
    # Held at this height, the rate would make the model forget its arithmetic, so it falls to 0.
    learning_rate: 2.5e-5
    lr_scheduler_type: linear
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
