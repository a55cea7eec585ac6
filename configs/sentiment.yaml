# yaml-language-server: $schema=schema.json
# GPT-2 learns to finish film reviews kindly, from a sentiment classifier's scores.
# Both models run through transformers, so this needs `reroll install transformers`.
exp_name: sentiment
output_dir: ./output/sentiment
seed: 42
pretrain: openai-community/gpt2

max_steps: 8
eval_steps: 8
save_steps: 8
max_ckpt_to_keep: 1

rollout_batch_size: 8
num_return_sequences_in_group: 8
prompt_length: 32
response_length: 16

adv_estimator: grpo

actor_train:
  training_args:
    learning_rate: 5.0e-5
    lr_scheduler_type: constant
    per_device_train_batch_size: 64
  data_args:
    file_name: configs/data/reviews_train.jsonl
    prompt: prompt

actor_infer:
  generating_args: {temperature: 1.0, top_p: 1.0, top_k: 0}

validation:
  data_args:
    file_name: configs/data/reviews_validation.jsonl
  generating_args: {temperature: 1.0, top_p: 1.0, top_k: 0, num_return_sequences: 2}

rewards:
  # The score is the logit of the label POSITIVE.
  sentiment:
    worker_cls: reward_model
    model_args:
      model_name_or_path: distilbert/distilbert-base-uncased-finetuned-sst-2-english
