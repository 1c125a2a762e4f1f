# Scrapes a job that was started with `memwatch watch --metrics 9464`.
global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: memwatch
    static_configs:
      - targets: ["127.0.0.1:9464"]
