global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: flowgauge
    authorization:
      credentials_file: /secrets/api/key
    static_configs:
      - targets: ["service:3000"]
