global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: foundation
    authorization:
      # Holds the admin key. The path is relative to this file.
      credentials_file: foundation.key
    # List every replica, not a load balancer: each has its own counters.
    static_configs:
      - targets: ["127.0.0.1:8787"]
