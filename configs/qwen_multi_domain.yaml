# yaml-language-server: $schema=schema.json
# GRPO on Qwen2.5-7B-Instruct with two domains, laid out for one node of eight GPUs. It needs
# `reroll install fsdp2` and `reroll install vllm`. Point the file names at your own data.
exp_name: qwen_multi_domain
output_dir: ./output/qwen_multi_domain
pretrain: Qwen/Qwen2.5-7B-Instruct

max_steps: 500
eval_steps: 10
save_steps: 50
max_ckpt_to_keep: 2

rollout_batch_size: 64
num_return_sequences_in_group: 8
prompt_length: 1024
response_length: 4096

adv_estimator: grpo
use_kl_loss: true
kl_loss_coef: 0.001
# A response that runs into the limit has no answer to learn from.
max_len_mask: true

actor_train:
  device_mapping: list(range(0,8))
  strategy_args:
    strategy_name: fsdp2_train
  training_args:
    learning_rate: 1.0e-6
    lr_scheduler_type: constant_with_warmup
    warmup_steps: 20
    # 1 x 16 x 8 GPUs = 128 rows an update, and so 4 updates a step.
    per_device_train_batch_size: 1
    gradient_accumulation_steps: 16
  data_args:
    file_name: [data/competition_math.jsonl, data/word_problems.jsonl]
    messages: messages
    template: qwen2_5
    # Each step takes 48 prompts from the first domain and 16 from the second.
    domain_interleave_probs:
      competition: 0.75
      word_problems: 0.25

actor_infer:
  device_mapping: list(range(0,8))
  strategy_args:
    strategy_name: vllm
  generating_args: {temperature: 1.0, top_p: 1.0, top_k: 0}

validation:
  data_args:
    file_name: data/math_validation.jsonl
  generating_args: {temperature: 0.6, top_p: 0.95, top_k: 0, num_return_sequences: 4}

# A row's `tag` column picks its domain, and each domain has its own queue and statistics.
rewards:
  competition:
    worker_cls: math
    tag_included: [deepmath_103k, MATH-500]
    require_box: true
    world_size: 8
  word_problems:
    worker_cls: math
    tag_included: [gsm8k]
    world_size: 2
