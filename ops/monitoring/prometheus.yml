global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  # The rules take one job for one run.
  - job_name: reroll
    # The coordinator's queue metrics name the service that they are about.
    honor_labels: true
    dns_sd_configs:
      - names:
          [coordinator, sampler, rollout, reward, reward-domain, environment, advantage, trainer, dashboard]
        type: A
        port: 9100
        refresh_interval: 5s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: service
