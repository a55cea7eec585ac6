# For `reroll eval`: greedy calls, graded by calls.py.
pretrain: output/final
prompt_length: 128
response_length: 128
rollout_task_size: 256

validation:
  data_args: {file_name: data/test.jsonl, question: request, ground_truth: call}
  generating_args: {temperature: 0}
rewards:
  calls:
    worker_cls: python
    grader_file: calls.py
