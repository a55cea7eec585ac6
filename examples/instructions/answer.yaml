# For `reroll eval`: greedy replies, graded by IFEval's rules. `run` gives the rows.
pretrain: HuggingFaceTB/SmolLM2-135M-Instruct
prompt_length: 512
response_length: 512
rollout_task_size: 192

validation:
  data_args: {question: prompt}
  generating_args: {temperature: 0}
rewards:
  instructions:
    worker_cls: ifeval
