# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]

tests:
  - name: the OOD alert weighs the rate against both sample sizes and the version's own promise
    interval: 1m
    input_series:
      # 1% of 1,000 rows a minute, then 10% from minute 30, on two replicas.
      - {series: 'flowgauge_rows_total{model="shifted",instance="a"}', values: 0+500x60}
      - {series: 'flowgauge_rows_total{model="shifted",instance="b"}', values: 0+500x60}
      - {series: 'flowgauge_ood_rows_total{model="shifted",instance="a"}', values: 0+5x29 150+50x30}
      - {series: 'flowgauge_ood_rows_total{model="shifted",instance="b"}', values: 0+5x29 150+50x30}
      - {series: 'flowgauge_expected_ood_ratio{model="shifted",instance="a"}', values: 0.01x60}
      - {series: 'flowgauge_expected_ood_ratio{model="shifted",instance="b"}', values: 0.01x60}
      - {series: 'flowgauge_calibration_rows{model="shifted",instance="a"}', values: 2000x60}
      - {series: 'flowgauge_calibration_rows{model="shifted",instance="b"}', values: 2000x60}
      # One flagged row among the 15 of a window.
      - {series: 'flowgauge_rows_total{model="quiet"}', values: 0+1x60}
      - {series: 'flowgauge_ood_rows_total{model="quiet"}', values: 0x19 1x40}
      - {series: 'flowgauge_expected_ood_ratio{model="quiet"}', values: 0.01x60}
      - {series: 'flowgauge_calibration_rows{model="quiet"}', values: 2000x60}
      # 4% for ever, which one threshold in 50 gives when it is drawn from 99 rows.
      - {series: 'flowgauge_rows_total{model="small"}', values: 0+100000x60}
      - {series: 'flowgauge_ood_rows_total{model="small"}', values: 0+4000x60}
      - {series: 'flowgauge_expected_ood_ratio{model="small"}', values: 0.01x60}
      - {series: 'flowgauge_calibration_rows{model="small"}', values: 99x60}
      # A version that promises 10%, then one that promises 1%. Each keeps its promise.
      - {series: 'flowgauge_rows_total{model="swapped"}', values: 0+1000x60}
      - {series: 'flowgauge_ood_rows_total{model="swapped"}', values: 0+100x19 2000+10x40}
      - {series: 'flowgauge_expected_ood_ratio{model="swapped"}', values: 0.1x20 0.01x39}
      - {series: 'flowgauge_calibration_rows{model="swapped"}', values: 2000x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: FlowgaugeOodRateHigh}
      - eval_time: 50m
        alertname: FlowgaugeOodRateHigh
        exp_alerts:
          - exp_labels: {model: shifted, severity: critical}
            exp_annotations:
              summary: shifted flags 10% of rows, more than chance explains
              runbook: docs/operations.md#flowgaugeoodratehigh

  - name: drift is a departure from the calibration's shape, in either direction
    interval: 1m
    input_series:
      # Half of the p-values are under 0.5, then a quarter from minute 45.
      - {series: 'flowgauge_p_value_bucket{model="shifted",le="0.5"}', values: 0+500x44 22500+250x45}
      - {series: 'flowgauge_p_value_count{model="shifted"}', values: 0+1000x90}
      - {series: 'flowgauge_expected_p_value_ratio{model="shifted",le="0.5"}', values: 0.5x90}
      - {series: 'flowgauge_calibration_rows{model="shifted"}', values: 2000x90}
      - {series: 'flowgauge_model_version{model="shifted"}', values: 1x90}
      # Tied scores make the shape far from uniform, until a new version changes that.
      - {series: 'flowgauge_p_value_bucket{model="tied",le="0.5"}', values: 0+100x29 3000+500x60}
      - {series: 'flowgauge_p_value_count{model="tied"}', values: 0+1000x90}
      - {series: 'flowgauge_expected_p_value_ratio{model="tied",le="0.5"}', values: 0.1x30 0.5x59}
      - {series: 'flowgauge_calibration_rows{model="tied"}', values: 2000x90}
      - {series: 'flowgauge_model_version{model="tied"}', values: 1x30 2x59}
    alert_rule_test:
      - {eval_time: 25m, alertname: FlowgaugeDrift}
      - {eval_time: 44m, alertname: FlowgaugeDrift}
      - eval_time: 85m
        alertname: FlowgaugeDrift
        exp_alerts:
          - exp_labels: {model: shifted, severity: warning}
            exp_annotations:
              summary: The p-values of shifted have moved by 25%
              runbook: docs/operations.md#flowgaugedrift

  - name: the column alert names the column that has left its own expected share
    interval: 1m
    input_series:
      - {series: 'flowgauge_rows_total{model="m"}', values: 0+1000x60}
      - {series: 'flowgauge_training_rows{model="m"}', values: 2000x60}
      # 2%, then 9% from minute 30.
      - {series: 'flowgauge_tail_values_total{model="m",column="pressure"}', values: 0+20x29 600+90x30}
      - {series: 'flowgauge_expected_tail_ratio{model="m",column="pressure"}', values: 0.02x60}
      - {series: 'flowgauge_tail_values_total{model="m",column="flow"}', values: 0+30x60}
      - {series: 'flowgauge_expected_tail_ratio{model="m",column="flow"}', values: 0.02x60}
      # 9% for ever, which a range drawn from 50 rows may well give.
      - {series: 'flowgauge_rows_total{model="small"}', values: 0+1000x60}
      - {series: 'flowgauge_training_rows{model="small"}', values: 50x60}
      - {series: 'flowgauge_tail_values_total{model="small",column="flow"}', values: 0+90x60}
      - {series: 'flowgauge_expected_tail_ratio{model="small",column="flow"}', values: 0.04x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: FlowgaugeColumnDrift}
      - eval_time: 50m
        alertname: FlowgaugeColumnDrift
        exp_alerts:
          - exp_labels: {model: m, column: pressure, severity: warning}
            exp_annotations:
              summary: Column pressure of m is outside its usual range in 9% of rows
              runbook: docs/operations.md#flowgaugecolumndrift

  - name: a restart is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="flowgauge",instance="a"}', values: 1 0 0 0 1x5 0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: FlowgaugeDown}
      - eval_time: 16m
        alertname: FlowgaugeDown
        exp_alerts:
          - exp_labels: {job: flowgauge, instance: a, severity: critical}
            exp_annotations: &down
              summary: Prometheus cannot read the service's metrics
              runbook: docs/operations.md#flowgaugedown

  - name: having no target is an outage
    interval: 1m
    alert_rule_test:
      - eval_time: 6m
        alertname: FlowgaugeDown
        exp_alerts:
          - exp_labels: {job: flowgauge, severity: critical}
            exp_annotations: *down

  - name: lasting 5xx replies alert; a single one, or the callers' own mistakes, do not
    interval: 1m
    input_series:
      - {series: 'flowgauge_requests_total{model="busy",status="200"}', values: 0+50x30}
      - {series: 'flowgauge_requests_total{model="busy",status="400"}', values: 0+40x30}
      - {series: 'flowgauge_requests_total{model="busy",status="503"}', values: 0x14 0+10x15}
      - {series: 'flowgauge_requests_total{model="quiet",status="200"}', values: 0+1x30}
      - {series: 'flowgauge_requests_total{model="quiet",status="500"}', values: 0x4 1x25}
    alert_rule_test:
      - {eval_time: 9m, alertname: FlowgaugeErrors}
      - {eval_time: 10m, alertname: FlowgaugeErrors}
      - eval_time: 25m
        alertname: FlowgaugeErrors
        exp_alerts:
          - exp_labels: {model: busy, severity: critical}
            exp_annotations:
              summary: 10% of requests to busy fail
              runbook: docs/operations.md#flowgaugeerrors

  - name: lasting refusals alert; a single one, unknown paths and clients that left do not
    interval: 1m
    input_series:
      - {series: 'flowgauge_requests_total{model="busy",endpoint="log_prob",status="200"}', values: 0+80x30}
      - {series: 'flowgauge_requests_total{model="busy",endpoint="log_prob",status="499"}', values: 0+10x30}
      - {series: 'flowgauge_requests_total{model="busy",endpoint="other",status="404"}', values: 0+50x30}
      - {series: 'flowgauge_requests_total{model="busy",endpoint="log_prob",status="400"}', values: 0x14 0+10x15}
      - {series: 'flowgauge_requests_total{model="quiet",endpoint="log_prob",status="200"}', values: 0+1x30}
      - {series: 'flowgauge_requests_total{model="quiet",endpoint="log_prob",status="400"}', values: 0x4 1x25}
      # Its callers ask for errors by row, so their requests are all answered.
      - {series: 'flowgauge_rows_total{model="lenient"}', values: 0+80x30}
      - {series: 'flowgauge_refused_rows_total{model="lenient"}', values: 0+1x14 34+20x15}
    alert_rule_test:
      - {eval_time: 10m, alertname: FlowgaugeRefusals}
      - eval_time: 28m
        alertname: FlowgaugeRefusals
        exp_alerts:
          - exp_labels: {model: busy, severity: critical}
            exp_annotations:
              summary: 10% of the requests or rows sent to busy are refused
              runbook: docs/operations.md#flowgaugerefusals
          - exp_labels: {model: lenient, severity: critical}
            exp_annotations:
              summary: 20% of the requests or rows sent to lenient are refused
              runbook: docs/operations.md#flowgaugerefusals

  - name: slow scoring alerts; slow explanations do not
    interval: 1m
    input_series:
      - series: flowgauge_request_duration_seconds_bucket{model="m",endpoint="log_prob",le="1.0"}
        values: 0+100x14 1500+95x15
      - series: flowgauge_request_duration_seconds_bucket{model="m",endpoint="log_prob",le="2.5"}
        values: 0+100x30
      - series: flowgauge_request_duration_seconds_bucket{model="m",endpoint="log_prob",le="+Inf"}
        values: 0+100x30
      - series: flowgauge_request_duration_seconds_bucket{model="m",endpoint="explain",le="1.0"}
        values: 0x30
      - series: flowgauge_request_duration_seconds_bucket{model="m",endpoint="explain",le="2.5"}
        values: 0+100x30
      - series: flowgauge_request_duration_seconds_bucket{model="m",endpoint="explain",le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - {eval_time: 15m, alertname: FlowgaugeSlow}
      - eval_time: 30m
        alertname: FlowgaugeSlow
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: Over 1% of scoring requests to m take more than a second
              runbook: docs/operations.md#flowgaugeslow

  - name: a refused version alerts until it is dealt with; one that was being copied does not
    interval: 1m
    input_series:
      - {series: 'flowgauge_reload_failing{model="m"}', values: 0 1 0 0 0 1x5 0x3}
    alert_rule_test:
      - {eval_time: 1m, alertname: FlowgaugeReloadFailing}
      - eval_time: 8m
        alertname: FlowgaugeReloadFailing
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: The current version of m was refused; the previous one is still served
              runbook: docs/operations.md#flowgaugereloadfailing
      - {eval_time: 12m, alertname: FlowgaugeReloadFailing}
