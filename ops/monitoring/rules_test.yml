# promtool test rules ops/monitoring/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 30s

tests:
  - name: a healthy run
    interval: 1m
    input_series:
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="running"}'
        values: 1x60
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="paused"}'
        values: 0x60
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0+60x60
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x60
      - series: 'reroll_step_duration_seconds{job="reroll", instance="c:9100"}'
        values: 60x60
      - series: 'reroll_queue_tasks{job="reroll", instance="c:9100", service="reward", domain="math", state="waiting"}'
        values: 4x60
      - series: 'reroll_queue_workers{job="reroll", instance="c:9100", service="reward", domain="math"}'
        values: 1x60
      - series: 'reroll_verdicts_total{job="reroll", instance="c:9100", domain="math", reason="correct"}'
        values: 0+99x60
      - series: 'reroll_verdicts_total{job="reroll", instance="c:9100", domain="math", reason="grader_error"}'
        values: 0+1x60
      - series: 'reroll_reward_recent{job="reroll", instance="c:9100", domain="math"}'
        values: 0.6x60
      - series: 'reroll_reward_best{job="reroll", instance="c:9100", domain="math"}'
        values: 0.8x60
      - series: 'reroll_disk_available_bytes{job="reroll", instance="c:9100"}'
        values: 100000000000x60
      - series: 'reroll_disk_size_bytes{job="reroll", instance="c:9100"}'
        values: 10000000000000x60
    alert_rule_test:
      - {eval_time: 50m, alertname: RerollRunStalled, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollCoordinatorGone, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollRunPaused, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollQueueWithoutWorker, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollGraderFailing, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollRewardCollapsed, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollDiskNearlyFull, exp_alerts: []}

  - name: a finished run, however bad its last figures
    interval: 1m
    input_series:
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="running"}'
        values: 0x60
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="paused"}'
        values: 0x60
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 1x60
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 2x60
      - series: 'reroll_step_duration_seconds{job="reroll", instance="c:9100"}'
        values: 60x60
      - series: 'reroll_queue_tasks{job="reroll", instance="c:9100", service="reward", domain="math", state="waiting"}'
        values: 4x60
      - series: 'reroll_queue_workers{job="reroll", instance="c:9100", service="reward", domain="math"}'
        values: 0x60
      - series: 'reroll_verdicts_total{job="reroll", instance="c:9100", domain="math", reason="correct"}'
        values: 0+99x60
      - series: 'reroll_verdicts_total{job="reroll", instance="c:9100", domain="math", reason="grader_error"}'
        values: 0+99x60
      - series: 'reroll_reward_recent{job="reroll", instance="c:9100", domain="math"}'
        values: 0x60
      - series: 'reroll_reward_best{job="reroll", instance="c:9100", domain="math"}'
        values: 0.8x60
      - series: 'reroll_disk_available_bytes{job="reroll", instance="c:9100"}'
        values: 1000000x60
      - series: 'reroll_disk_size_bytes{job="reroll", instance="c:9100"}'
        values: 10000000000000x60
    alert_rule_test:
      - {eval_time: 50m, alertname: RerollRunStalled, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollCoordinatorGone, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollRunPaused, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollQueueWithoutWorker, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollGraderFailing, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollRewardCollapsed, exp_alerts: []}
      - {eval_time: 50m, alertname: RerollDiskNearlyFull, exp_alerts: []}

  - name: a run that stands still
    interval: 1m
    input_series:
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="running"}'
        values: 1x60
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x60
    alert_rule_test:
      - {eval_time: 29m, alertname: RerollRunStalled, exp_alerts: []}
      - eval_time: 40m
        alertname: RerollRunStalled
        exp_alerts:
          - exp_labels: {job: reroll, instance: "c:9100", severity: critical}
            exp_annotations:
              summary: No task has finished for 40m 0s
              description: "`reroll status RUN` names the task and the worker that the run waits for."

  - name: long steps are no stall
    interval: 1m
    input_series:
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="running"}'
        values: 1x60
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x60
      - series: 'reroll_step_duration_seconds{job="reroll", instance="c:9100"}'
        values: 3000x60
    alert_rule_test:
      - {eval_time: 50m, alertname: RerollRunStalled, exp_alerts: []}

  - name: a paused run
    interval: 1m
    input_series:
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="running"}'
        values: 0x60
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="paused"}'
        values: 1x60
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x60
    alert_rule_test:
      - {eval_time: 50m, alertname: RerollRunStalled, exp_alerts: []}
      - eval_time: 50m
        alertname: RerollRunPaused
        exp_alerts:
          - exp_labels: {job: reroll, instance: "c:9100", state: paused, severity: warning}
            exp_annotations:
              summary: The run is paused
              description: "`reroll status RUN` gives the reason, and `reroll resume RUN` ends the pause."

  - name: a coordinator that dies
    interval: 1m
    input_series:
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0+60x5 stale
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x5 stale
    alert_rule_test:
      - {eval_time: 5m, alertname: RerollCoordinatorGone, exp_alerts: []}
      - eval_time: 10m
        alertname: RerollCoordinatorGone
        exp_alerts:
          - exp_labels: {job: reroll, severity: critical}
            exp_annotations:
              summary: The run has not ended, and its coordinator does not answer
              description: "Read the coordinator's last output. `reroll run RUN` goes on from the log."

  - name: a coordinator that dies, and whose successor finishes the run
    interval: 1m
    input_series:
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0+60x5 stale
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x5 stale
      - series: 'reroll_last_progress_timestamp_seconds{job="reroll", instance="d:9100"}'
        values: _x7 420 480 stale
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="d:9100"}'
        values: _x7 0 481 stale
    alert_rule_test:
      - {eval_time: 20m, alertname: RerollCoordinatorGone, exp_alerts: []}

  - name: the last reward worker leaves
    interval: 1m
    input_series:
      - series: 'reroll_run_state{job="reroll", instance="c:9100", state="running"}'
        values: 1x20
      - series: 'reroll_queue_tasks{job="reroll", instance="c:9100", service="reward", domain="math", state="waiting"}'
        values: 4x20
      - series: 'reroll_queue_workers{job="reroll", instance="c:9100", service="reward", domain="math"}'
        values: 1x5 0x15
      - series: 'reroll_queue_tasks{job="reroll", instance="c:9100", service="trainer", state="waiting"}'
        values: 0x20
      - series: 'reroll_queue_workers{job="reroll", instance="c:9100", service="trainer"}'
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: RerollQueueWithoutWorker, exp_alerts: []}
      - eval_time: 8m
        alertname: RerollQueueWithoutWorker
        exp_alerts:
          - exp_labels: {job: reroll, instance: "c:9100", service: reward, domain: math, state: waiting, severity: critical}
            exp_annotations:
              summary: No reward worker takes 4 waiting tasks
              description: "Start `reroll serve reward --domain math`, or see why its workers cannot reach NATS."

  - name: a failing grader
    interval: 1m
    input_series:
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x20
      - series: 'reroll_verdicts_total{job="reroll", instance="c:9100", domain="math", reason="correct"}'
        values: 0+75x20
      - series: 'reroll_verdicts_total{job="reroll", instance="c:9100", domain="math", reason="grader_error"}'
        values: 0+25x20
    alert_rule_test:
      - eval_time: 15m
        alertname: RerollGraderFailing
        exp_alerts:
          - exp_labels: {job: reroll, instance: "c:9100", domain: math, severity: warning}
            exp_annotations:
              summary: The math grader fails on 25% of responses
              description: "The TaskFailed events in `reroll log RUN` say why. Over 10% of a step pauses the run."

  - name: a collapse, beside a domain that never learned
    interval: 1m
    input_series:
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x20
      - series: 'reroll_reward_best{job="reroll", instance="c:9100", domain="math"}'
        values: 0.8x20
      - series: 'reroll_reward_recent{job="reroll", instance="c:9100", domain="math"}'
        values: 0.8x5 0.2x15
      - series: 'reroll_reward_best{job="reroll", instance="c:9100", domain="code"}'
        values: 0.06x20
      - series: 'reroll_reward_recent{job="reroll", instance="c:9100", domain="code"}'
        values: 0.01x20
    alert_rule_test:
      - {eval_time: 5m, alertname: RerollRewardCollapsed, exp_alerts: []}
      - eval_time: 10m
        alertname: RerollRewardCollapsed
        exp_alerts:
          - exp_labels: {job: reroll, instance: "c:9100", domain: math, severity: warning}
            exp_annotations:
              summary: The math reward has fallen to 0.20, under half of its best
              description: "Read the responses in `reroll view RUN`. `reroll fork RUN --step N` goes on from before the fall."

  - name: a disk that fills up
    interval: 1m
    input_series:
      - series: 'reroll_run_end_timestamp_seconds{job="reroll", instance="c:9100"}'
        values: 0x20
      - series: 'reroll_disk_size_bytes{job="reroll", instance="c:9100"}'
        values: 100000000000x20
      - series: 'reroll_disk_available_bytes{job="reroll", instance="c:9100"}'
        values: 20000000000x5 2147483648x15
    alert_rule_test:
      - {eval_time: 5m, alertname: RerollDiskNearlyFull, exp_alerts: []}
      - eval_time: 10m
        alertname: RerollDiskNearlyFull
        exp_alerts:
          - exp_labels: {job: reroll, instance: "c:9100", severity: critical}
            exp_annotations:
              summary: The run's folder has 2GiB left
              description: "Free some space, or lower max_ckpt_to_keep with `reroll set RUN`. A full disk ends the run, which can then be resumed."
