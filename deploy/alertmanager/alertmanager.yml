route:
  receiver: team
  group_by: [alertname, model]  # the columns that drift together make one message
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h

receivers:
  - name: team
    # Nobody is notified until this receiver has an address. Slack, e-mail and others are set up alike.
    # webhook_configs:
    #   - url: https://hooks.example.com/flowgauge
