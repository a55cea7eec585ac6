# The keys that ROLL knows and `Config` does not hold, or holds only for some pipelines.
#
# A group gives one fate to its `keys`, which lie `under` each of some maps or at the top level:
#   notice: why the key cannot change the result
#   follows: the key that its value is always taken from
#   unstored: the commands that honour it, without storing it in the run
#   unbuilt: what it needs
# With `outside`, the keys are honoured by those pipelines, and have the fate in the others.
# A key set to its `neutral` value asks for what reroll does anyway, and escapes the fate.
# A key keeps the first fate it is given, and an honoured key stays honoured. The fate of a map
# covers all inside it.
# Types: any, bool, int, float, text, list, map, texts (a map of text), record (a map of known
# keys), or a list of choices.

roles: &roles
  [actor_train, actor_infer, reference, validation, "rewards.*", critic, reward, reward_model,
   "teacher.*"]

# The fate, in one role, of a key that only another role has.
elsewhere:
  notice: &unread the role does not read them

groups:
  - notice: the critic's head is found by its tensors' names
    keys:
      critic.model_args.model_type: [auto_sequence_classification, auto_token_classification, trl]

  - notice: a judge gives one greedy reply, so that its verdicts repeat
    under: ["rewards.*", reward_model, reward]
    keys:
      generating_args.temperature: float
      generating_args.top_p: float
      generating_args.top_k: int
      generating_args.do_sample: bool
      generating_args.num_beams: int
      generating_args.num_return_sequences: int
    neutral:
      generating_args.temperature: 0
      generating_args.do_sample: false
      generating_args.num_beams: 1
      generating_args.num_return_sequences: 1

  - notice: only the agentic pipeline reads them
    outside: [agentic]
    keys:
      custom_envs: record
      train_env_manager: record
      val_env_manager: record
      val_batch_size: int
      reward: record
      reward_normalization: record
      batch_adjust_mode: text
      ratio_type: text
      episode_reward_weight: float
      step_reward_weight: float
      step_reward_gamma: float
      per_turn_rewards: bool
  - notice: only RLVR reads them
    outside: [rlvr]
    keys:
      rewards: record
      reward_model: record
      validation.generating_args: record
      validation.data_args.question: text
      validation.data_args.prompt: text
      validation.data_args.ground_truth: text
      validation.data_args.ground_truth_after: text
      validation.data_args.tag: text
      num_return_sequences_in_group: int
      val_prompt_length: int
      val_sequence_length: int
      max_query_draws: int
      norm_mean_type: text
      norm_std_type: text
      max_len_mask: bool
      difficulty_mask: bool
      difficulty_low_threshold: float
      difficulty_high_threshold: float
      error_max_len_clip: bool
      error_max_len_threshold: int
      difficulty_loss_weight: bool
      length_loss_weight: bool
      importance_sampling: text
  - notice: only RLVR reads them
    outside: [rlvr]
    under: [actor_train.data_args]
    keys:
      question: text
      prompt: text
      ground_truth: text
      ground_truth_after: text
      tag: text
      domain_interleave_probs: map
  - notice: only RLVR and agentic runs read them
    outside: [rlvr, agentic]
    keys:
      keep_episode_cache: bool
      concurrent_cohorts: int
      rollout_batch_size: int
      prompt_length: int
      response_length: int
      tag_to_template: map
      async_generation_ratio: float
      actor_infer: record
      critic: record
      reward_pretrain: text
      rollout_dump_dir: text
      adv_estimator: text
      gamma: float
      lambd: float
      critic_warmup: int
      reward_clip: float
      advantage_clip: float
      whiten_rewards: bool
      whiten_advantages: bool
      add_token_level_kl: bool
      kl_penalty: text
      init_kl_coef: float
      target_kl: float
      kl_horizon: int
      use_kl_loss: bool
      kl_loss_coef: float
      ppo_epochs: int
      loss_agg_mode: text
      pg_clip: float
      use_pg_clip_range: bool
      pg_clip_low: float
      pg_clip_high: float
      dual_clip_loss: bool
      rl_loss_coef: float
      entropy_loss_coef: float
      value_clip: float
      train_infer_correction: record
      temperature_scaled_log_probs: bool
      rollout_task_size: int
      rollout_token_budget: int
      rollout_activations_gib: float
      skip_zero_gradient_groups: bool
      is_pure_opd: bool
      use_opd: bool
      actor_train.worker_cls: text
      actor_train.pg_variant: text
      actor_train.apply_loss_scale: bool
      teacher.*.opd_kl_coef: float
      teacher.*.tag_included: list
  - notice: agentic runs do not read them
    outside: [rlvr, sft, dpo, distill]
    keys:
      validation: record
      exclude_rows: list
      actor_train.data_args.file_name: list
      actor_train.data_args.id: text
  - notice: only RLVR and SFT read them
    outside: [rlvr, sft]
    keys:
      actor_train.data_args.messages: text
      validation.data_args.messages: text
  - notice: only SFT reads them
    outside: [sft]
    keys:
      system_key: text
      query_key: text
      response_key: text
  - notice: only SFT and DPO read them
    outside: [sft, dpo]
    keys:
      prompt_key: text
  - notice: only DPO reads them
    outside: [dpo]
    keys:
      chosen_key: text
      rejected_key: text
      beta: float
      label_smoothing: float
      ipo: bool
  - notice: only distillation on fixed data reads them
    outside: [distill]
    keys:
      question_key: text
      answer_key: text
      kd_objective: text
      distill_loss_weight: float
      logits_topk: int
      kd_temperature: float
      teacher_temperature: float
      adaptive_kl_alpha: float
      skew_lambda: float
      distill_on_prompt: bool
  - notice: only SFT, DPO and distillation read them
    outside: [sft, dpo, distill]
    keys:
      actor_train.training_args.num_train_epochs: float
      critic.training_args.num_train_epochs: float

  - notice: every call to an environment has the deadline `call_timeout`
    keys: {env_monitor.enable: bool, env_monitor.monitor_interval: float, env_monitor.hung_timeout: float}
  - notice: turns are joined as the chat template joins them
    keys: {skip_mock_system_prompt: bool}
  - notice: only environments and managers that are not built read them
    keys:
      render_save_dir: text
      dirty_data_mask: bool
      open_feedback_turn: bool
      use_token_reward: bool
      exp_mode: text
      partial_gpu_mode: bool
      parse_tool_call_parameter_to_dict: bool
  - notice: only `env_config` has a format penalty
    under: &managers [train_env_manager, val_env_manager]
    keys: {format_penalty: float}
    neutral: {format_penalty: 0}
  - notice: a turn has one response, and sampling is greedy only when `temperature` is 0
    under: *managers
    keys: {generating_args.num_return_sequences: int, generating_args.do_sample: bool}
    neutral: {generating_args.num_return_sequences: 1, generating_args.do_sample: true}
  - notice: "`concurrent_cohorts` sets the number of environment workers"
    under: *managers
    keys: {name: text, world_size: int, device_mapping: list, worker_cls: text}
  - unbuilt: playing with anything but the policy
    under: *managers
    keys: {llm_proxy.proxy_type: [policy, openai, random], llm_proxy.proxy_config: map}
    neutral: {llm_proxy.proxy_type: policy}
  - unbuilt: a custom filter of groups
    under: *managers
    keys: {group_filter_cls: text}
    neutral: {group_filter_cls: roll.pipeline.agentic.agentic_pipeline.GroupFilter}

  - notice: the pipeline is inferred from the other keys
    keys: {pure_opd_pipeline_type: [rlvr, agentic]}

  - notice: *unread
    keys:
      validation.model_args: record
      actor_train.generating_args: record
      actor_infer.data_args: record
      reference.data_args: record
      teacher.*.data_args: record
      reference.generating_args: record
      critic.data_args: record
      critic.generating_args: record
      reference.worker_cls: text
      actor_infer.worker_cls: text
      validation.worker_cls: text
      critic.worker_cls: text
      reward.worker_cls: text
      reward_model.worker_cls: text
  - notice: *unread
    under: [actor_infer, reference, validation, "rewards.*", reward_model, reward, "teacher.*"]
    keys: {training_args: record}

  - follows: response_length
    outside: [agentic]
    keys: {actor_infer.generating_args.max_new_tokens: int}
  - follows: response_length
    keys: {validation.generating_args.max_new_tokens: int}
  - follows: num_return_sequences_in_group
    keys: {actor_infer.generating_args.num_return_sequences: int}
  - follows: eval_steps
    keys: {validation.eval_steps: int}
  - follows: max_steps
    keys: {actor_train.training_args.max_steps: int}
  - follows: seed
    keys: {actor_train.training_args.seed: int}
  - follows: output_dir
    keys: {actor_train.training_args.output_dir: text}
  - follows: actor_train.model_args.dtype
    keys: {actor_train.training_args.bf16: bool, actor_train.training_args.fp16: bool}
  - follows: actor_train.model_args.model_name_or_path
    keys: {actor_infer.model_args.model_name_or_path: text}
  - follows: actor_train.data_args.template
    keys: {validation.data_args.template: text}

  - unbuilt: per-token dumps (see `rollout_dump_dir`)
    keys: {save_logging_board_dir: text}
  - notice: dumps go into a folder named by the run's id (see `rollout_dump_dir`)
    keys: {dump_run_name: text}
  - unbuilt: rollout mocks (`reroll replay` reuses logged rollouts)
    keys: {rollout_mock.enable: bool}
    neutral: {rollout_mock.enable: false}
  - notice: only rollout mocks read them
    keys: {rollout_mock.mode: [dump, mock], rollout_mock.dump_dir: text}
  - unbuilt: a custom rollout loop
    keys: {user_defined_rollout_loop_cls: text}
  - unbuilt: training without old log-probs
    keys: {force_disable_old_logprobs_recompute: bool}
    neutral: {force_disable_old_logprobs_recompute: false}
  - unbuilt: another kind of checkpoint store
    keys: {checkpoint_config.type: text}
    neutral: {checkpoint_config.type: file_system}
  - unbuilt: syncing weights less often than every step (see `async_generation_ratio`)
    keys: {actor_train.model_update_frequency: int}
    neutral: {actor_train.model_update_frequency: 1}
  - unbuilt: beam search
    under: [actor_infer, validation, train_env_manager, val_env_manager]
    keys: {generating_args.num_beams: int}
    neutral: {generating_args.num_beams: 1}
  - unbuilt: cutting stop strings off responses
    under: [actor_infer, validation, train_env_manager, val_env_manager]
    keys: {generating_args.include_stop_str_in_output: bool}
    neutral: {generating_args.include_stop_str_in_output: true}
  - unbuilt: an adapter on anything but the policy
    under: [reference, critic, "teacher.*"]
    keys: {model_args.lora_target: text}
  - unbuilt: training whole modules beside an adapter
    under: &models [actor_train, actor_infer, reference, critic, "teacher.*"]
    keys: {model_args.additional_target: text}
  - unbuilt: dropout in an adapter
    keys: {actor_train.model_args.lora_dropout: float}
    neutral: {actor_train.model_args.lora_dropout: 0}
  - notice: only `actor_train` shapes the adapter, whose master weights are 32-bit
    under: *models
    keys:
      model_args.lora_target: text
      model_args.lora_rank: int
      model_args.lora_alpha: int
      model_args.lora_dropout: float
      model_args.autocast_adapter_dtype: bool
  - unbuilt: changing the model's structure
    under: *models
    keys:
      model_args.model_type: [auto_sequence_classification, auto_token_classification, trl]
      model_args.num_labels: int
      model_args.model_config_kwargs: map
      model_args.freeze_module_prefix: text
      mtp_training_mode: [disabled, standalone, joint]
    neutral: {model_args.num_labels: 1, mtp_training_mode: disabled}
  - unbuilt: mixture-of-experts models
    under: *models
    keys: {model_args.moe_aux_loss_coef: float, router_replay.mode: [disable, R3]}
    neutral: {model_args.moe_aux_loss_coef: 0, router_replay.mode: disable}
  - unbuilt: multimodal data
    under: [actor_train.data_args, validation.data_args]
    keys:
      image_folder: text
      video_folder: text
      audio_folder: text
      custom_data_kwargs_func: text
      image_max_pixels: int
      image_min_pixels: int
      video_max_pixels: int
      video_min_pixels: int
      video_total_pixels: int
      video_max_frames: int
      video_resize_chunk_frames: int
      video_fps: float

  - notice: the built-in trackers do not read them
    keys: {"tracker_kwargs.*": any}
  - notice: W&B's client takes its other settings from `WANDB_*` variables
    keys: {"tracker_kwargs.settings.*": any}
  - unstored: "`run FILE`, which hands it to W&B's client as `WANDB_API_KEY`"
    keys: {tracker_kwargs.api_key: text}

  - notice: models come from Hugging Face, or from `HF_ENDPOINT`
    keys: {model_download_type: [HUGGINGFACE_HUB, MODELSCOPE]}
    neutral: {model_download_type: HUGGINGFACE_HUB}

  - notice: reference and old log-probs are computed whenever the loss needs them
    keys: {enable_reference: bool, enable_old_logprobs_recompute: bool}

  - notice: the importance weight never carries a gradient
    keys: {train_infer_correction.is_weight.detach: bool}
    neutral: {train_infer_correction.is_weight.detach: true}

  - notice: &counted "`device_mapping` and the parallel sizes decide the nodes and workers"
    keys: {num_nodes: int}
  - notice: *counted
    under: *roles
    keys: {num_gpus_per_worker: int, world_size: int}
  - notice: &stand_in a local judge uses the built-in engine, on the devices of `actor_infer`
    under: [validation, "rewards.*", reward_model, reward]
    keys: {strategy_args: record}
  - notice: *stand_in
    under: [validation, "rewards.*", reward_model, reward]
    keys:
      device_mapping: list
      strategy_args.strategy_name:
        [fsdp2_train, fsdp2_infer, megatron_train, megatron_infer, hf_infer, vllm, sglang]
      strategy_args.strategy_config.*: any

  - notice: &tuning they tune the speed, memory or output of ROLL's own runtime
    keys:
      is_offload_states: bool
      offload_backend: text
      is_offload_optimizer_states_in_train_step: bool
      logits_transfer_backend: [ipc+nccl, nccl-only, ray]
      generate_opt_level: int
      is_num_return_sequences_expand: bool
      is_use_additional_prompts: bool
      max_additional_running_prompts: int
      router_args.router_name: [PromptAffinityRouter, EnvAffinityRouter, SglangRouter]
      router_args.router_config: map
      router_args.max_running_requests: int
      transfer_backend.backend_name: text
      transfer_backend.backend_config: map
      model_update_buffer_size_mb: int
      checkpoint_config.async_upload: bool
      profiler_timeline: bool
      profiler_memory: bool
      profiler_output_dir: text
      otlp_output_dir: text
      actor_train.training_args.save_hf_model: bool
      actor_train.data_args.preprocessing_num_workers: int
      validation.data_args.preprocessing_num_workers: int
      actor_infer.generating_args.logprobs: int
  - notice: *tuning
    outside: [agentic]
    under: [actor_train, reference, critic]
    keys: {infer_batch_size: int}
  - notice: *tuning
    under: *roles
    keys:
      name: text
      infer_batch_size: int
      backend_timeout: int
      max_concurrency: int
      use_dynamic_batching_in_train: bool
      use_dynamic_batching_in_infer: bool
      max_tokens_per_microbatch_in_infer: int
      sequence_length_round_in_train: int
      sequence_length_round_in_infer: int
      use_sequence_packing: bool
      sequence_packing_args: record
      sequence_packing_args.algorithm: [none, load_balance]
      sequence_packing_args.max_packed_sequence_length_forward: int
      sequence_packing_args.max_packed_sequence_length_train: int
      sequence_packing_args.min_num_micro_batches_forward: int
      sequence_packing_args.min_num_micro_batches_train: int
      logits_in_fp32: bool
      model_args.dtype: [bf16, fp16, fp32]
      model_args.attn_implementation: [sdpa, fa2, auto]
      model_args.disable_gradient_checkpointing: bool
      model_args.gradient_checkpointing_use_reentrant: bool
      model_args.device_map: text
      model_args.ulysses_size: int

  - notice: &dead ROLL does not read them either
    keys:
      reward_normalization.global_scale_factor: float
      reward_normalization.global_shift_value: float
      reward_norm: any
      reward_shift: any
      reward_scale: any
      positive_loss_coef: any
      postive_loss_coef: any
      use_topr_neg_loss_coef: any
      use_topr_loss: bool
      use_policy_loss_type: [PPO, PG]
      mask_type: [loss, all]
      base_dir: text
      local_rank: int
      report_length_and_rewards: bool
      length_profiler_dir: text
      l2: float
      use_reward_scaling: bool
      use_reward_norm: bool
      add_len_reward: bool
      val_greedy: bool
      val_n_sample: int
      balance_length: bool
      minibatch_data_iter_num: int
      dataset_filter.source: text
      dataset_filter.min_difficulty: float
      dataset_filter.max_difficulty: float
      dataset_filter.num_samples: int
      rewards.*.response_filter_config: map
      actor_train.training_args.dataloader_num_workers: int
      actor_train.training_args.tf32: bool
      actor_train.training_args.data_seed: int
  - notice: *dead
    under: *roles
    keys:
      offload_nccl: bool
      use_remove_padding: any
      model_args.flash_attn: any
      model_args.adapter_name_or_path: text
      data_args.dataset_dir: any
      data_args.interleave_probs: any
      data_args.dataset_type: any
      data_args.eval_file_name: text
      generating_args.max_length: int

  - notice: sampling is greedy only when `temperature` is 0
    under: [actor_infer, validation]
    keys: {generating_args.do_sample: bool}
    neutral: {generating_args.do_sample: true}
  - notice: only beam search reads them
    under: [actor_infer, validation]
    keys: {generating_args.length_penalty: float}
  - notice: only teachers read them
    under: [reference]
    keys: {opd_kl_coef: float}
  - notice: the answer's column is named by `ground_truth`
    keys: {actor_train.data_args.response: text}
