# yaml-language-server: $schema=schema.json
# A 135M-parameter model learns the next-token distributions of a 360M one, on a CPU.
pipeline: distill
exp_name: distill
output_dir: ./output/distill
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct

eval_steps: 12
max_ckpt_to_keep: 1
sequence_length: 256

teacher_pretrain: HuggingFaceTB/SmolLM2-360M-Instruct
question_key: instruction
answer_key: rejected
kd_objective: forward_kl
distill_loss_weight: 0.9
logits_topk: 64

actor_train:
  training_args:
    learning_rate: 2.0e-5
    lr_scheduler_type: constant
    per_device_train_batch_size: 32
    num_train_epochs: 1
  data_args:
    file_name: configs/data/pairs_train.jsonl

validation:
  data_args:
    file_name: configs/data/pairs_validation.jsonl
