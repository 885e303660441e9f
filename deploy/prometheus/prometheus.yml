# For deploy/compose.yaml. Elsewhere, scrape port 9464 of each `run` and 9465 of each `serve`, in one job a group.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: dialwatch
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 10s
      - names: [serve]
        type: A
        port: 9465
        refresh_interval: 10s
