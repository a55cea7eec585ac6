groups:
  - name: reroll
    rules:
      - alert: RerollRunStalled
        expr: |
          time() - reroll_last_progress_timestamp_seconds > 1800
          unless time() - reroll_last_progress_timestamp_seconds < 3 * reroll_step_duration_seconds
          unless on (job, instance) reroll_run_state{state="running"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No task has finished for {{ $value | humanizeDuration }}
          description: "`reroll status RUN` names the task and the worker that the run waits for."

      # A process that ends takes its series with it, so this looks back at how it ended.
      - alert: RerollCoordinatorGone
        expr: |
          max by (job) (max_over_time(reroll_last_progress_timestamp_seconds[6h]))
            > max by (job) (max_over_time(reroll_run_end_timestamp_seconds[6h]))
          unless on (job) reroll_last_progress_timestamp_seconds
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The run has not ended, and its coordinator does not answer
          description: Read the coordinator's last output. `reroll run RUN` goes on from the log.

      - alert: RerollRunPaused
        expr: reroll_run_state{state="paused"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The run is paused
          description: "`reroll status RUN` gives the reason, and `reroll resume RUN` ends the pause."

      - alert: RerollQueueWithoutWorker
        expr: |
          reroll_queue_tasks{state="waiting"} > 0
          and ignoring (state) reroll_queue_workers == 0
          and on (job, instance) reroll_run_state{state="running"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.service }} worker takes {{ $value }} waiting tasks
          description: >-
            Start `reroll serve {{ $labels.service }}{{ with $labels.domain }} --domain {{ . }}{{ end }}`,
            or see why its workers cannot reach NATS.

      - alert: RerollGraderFailing
        expr: |
          sum without (reason) (rate(reroll_verdicts_total{reason="grader_error"}[10m]))
            / sum without (reason) (rate(reroll_verdicts_total[10m])) > 0.05
          and on (job, instance) reroll_run_end_timestamp_seconds == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.domain }} grader fails on {{ $value | humanizePercentage }} of responses
          description: The TaskFailed events in `reroll log RUN` say why. Over 10% of a step pauses the run.

      - alert: RerollRewardCollapsed
        expr: |
          reroll_reward_recent < reroll_reward_best / 2
          and reroll_reward_best - reroll_reward_recent > 0.1
          and reroll_reward_best > 0
          and on (job, instance) reroll_run_end_timestamp_seconds == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.domain }} reward has fallen to {{ $value | printf "%.2f" }}, under half of its best
          description: Read the responses in `reroll view RUN`. `reroll fork RUN --step N` goes on from before the fall.

      - alert: RerollDiskNearlyFull
        expr: |
          reroll_disk_available_bytes < clamp(reroll_disk_size_bytes / 20, 2 ^ 30, 50 * 2 ^ 30)
          and on (job, instance) reroll_run_end_timestamp_seconds == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The run's folder has {{ $value | humanize1024 }}B left
          description: Free some space, or lower max_ckpt_to_keep with `reroll set RUN`. A full disk ends the run, which can then be resumed.
