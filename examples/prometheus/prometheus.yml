# Scrapes a `muster dashboard` on this machine, and loads the alert rules beside this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: muster
    static_configs:
      - targets: ["127.0.0.1:9479"]
    # For a dashboard with a token, name a copy of it that Prometheus can read:
    # authorization:
    #   credentials_file: /etc/prometheus/muster-token
