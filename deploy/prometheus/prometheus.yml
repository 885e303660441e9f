# For deploy/compose.yaml. Elsewhere, scrape port 9464 of each worker, with one job for each group.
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
