# For `reroll eval`: greedy calls, graded by calls.py. `run` gives the model and the paths.
rollout_batch_size: 8
prompt_length: 128
response_length: 128

actor_train:
  data_args: {question: request, ground_truth: call}
validation:
  generating_args: {temperature: 0}
rewards:
  calls:
    worker_cls: python
