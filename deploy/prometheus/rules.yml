# Each alert has a section in docs/operations.md, and cases in rules.test.yml.
groups:
  # Normal traffic strays from what calibration promised by chance alone, since both are samples: of m rows
  # and of n rows. Each limit is a tolerance plus an allowance for both, chosen so that less than one window
  # of normal rows in 10,000 passes it.
  - name: flowgauge-model
    rules:
      - record: model:flowgauge_ood_ratio:15m
        expr: |
          sum by (model) (increase(flowgauge_ood_rows_total[15m]))
          / (sum by (model) (increase(flowgauge_rows_total[15m])) > 0)

      # 1.5 times the promised rate, plus four standard errors on the scale asin(sqrt(rate)). There the
      # error is sqrt(1/m + 1/n) / 2 at any rate; 1.5/m in place of 1/m covers windows of a few rows too.
      # While the window spans two versions, the more lenient one counts.
      - record: model:flowgauge_ood_ratio_limit:15m
        expr: |
          sin(clamp_max(
            asin(sqrt(clamp_max(1.5 * max by (model) (max_over_time(flowgauge_expected_ood_ratio[15m])), 1)))
            + 2 * sqrt(
              1.5 / (sum by (model) (increase(flowgauge_rows_total[15m])) > 0)
              + 1 / min by (model) (min_over_time(flowgauge_calibration_rows[15m]))
            ),
            pi() / 2
          )) ^ 2

      # The Kolmogorov-Smirnov distance, at the histogram's bounds, between live and calibration p-values.
      - record: model:flowgauge_drift:30m
        expr: |
          max by (model) (abs(
            sum by (model, le) (increase(flowgauge_p_value_bucket[30m]))
            / on (model) group_left () (sum by (model) (increase(flowgauge_p_value_count[30m])) > 0)
            - max by (model, le) (flowgauge_expected_p_value_ratio)
          ))

      # 2.23 is that test's critical value at a level of 1 in 10,000: sqrt(ln(20,000) / 2).
      - record: model:flowgauge_drift_limit:30m
        expr: |
          clamp_max(
            0.05 + 2.23 * sqrt(
              1 / (sum by (model) (increase(flowgauge_p_value_count[30m])) > 0)
              + 1 / min by (model) (min_over_time(flowgauge_calibration_rows[30m]))
            ),
            1
          )

      - record: column:flowgauge_tail_ratio:15m
        expr: |
          sum by (model, column) (increase(flowgauge_tail_values_total[15m]))
          / on (model) group_left () (sum by (model) (increase(flowgauge_rows_total[15m])) > 0)

      # As the OOD limit, with the column's expected share and the training rows that its range came from.
      - record: column:flowgauge_tail_ratio_limit:15m
        expr: |
          sin(clamp_max(
            asin(sqrt(clamp_max(
              1.5 * max by (model, column) (max_over_time(flowgauge_expected_tail_ratio[15m])), 1
            )))
            + on (model) group_left () 2 * sqrt(
              1.5 / (sum by (model) (increase(flowgauge_rows_total[15m])) > 0)
              + 1 / min by (model) (min_over_time(flowgauge_training_rows[15m]))
            ),
            pi() / 2
          )) ^ 2

      - alert: FlowgaugeOodRateHigh
        expr: model:flowgauge_ood_ratio:15m > model:flowgauge_ood_ratio_limit:15m
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} flags {{ $value | humanizePercentage }} of rows, more than chance explains"
          runbook: docs/operations.md#flowgaugeoodratehigh

      # Versions differ in their expected shape, so a window that spans two says nothing.
      - alert: FlowgaugeDrift
        expr: |
          model:flowgauge_drift:30m > model:flowgauge_drift_limit:30m
          unless max by (model) (max_over_time(flowgauge_model_version[30m]))
            != min by (model) (min_over_time(flowgauge_model_version[30m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p-values of {{ $labels.model }} have moved by {{ $value | humanizePercentage }}"
          runbook: docs/operations.md#flowgaugedrift

      - alert: FlowgaugeColumnDrift
        expr: column:flowgauge_tail_ratio:15m > column:flowgauge_tail_ratio_limit:15m
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Column {{ $labels.column }} of {{ $labels.model }} is outside its usual range
            in {{ $value | humanizePercentage }} of rows
          runbook: docs/operations.md#flowgaugecolumndrift

  # A single bad request leaves its window before `for` has passed, so it alerts nobody.
  - name: flowgauge-service
    rules:
      - alert: FlowgaugeDown
        expr: up{job="flowgauge"} == 0 or absent(up{job="flowgauge"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot read the service's metrics
          runbook: docs/operations.md#flowgaugedown

      - alert: FlowgaugeErrors
        expr: |
          sum by (model) (rate(flowgauge_requests_total{status=~"5.."}[5m]))
          / sum by (model) (rate(flowgauge_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} fail"
          runbook: docs/operations.md#flowgaugeerrors

      # 499 is a client that left. Unknown paths and made-up rows count under "other".
      - alert: FlowgaugeRefusals
        expr: |
          sum by (model) (rate(flowgauge_requests_total{endpoint!="other",status=~"4..",status!="499"}[5m]))
          / sum by (model) (rate(flowgauge_requests_total{endpoint!="other"}[5m])) > 0.05
          or
          sum by (model) (rate(flowgauge_refused_rows_total[5m]))
          / sum by (model) (rate(flowgauge_refused_rows_total[5m]) + rate(flowgauge_rows_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests or rows sent to {{ $labels.model }} are refused"
          runbook: docs/operations.md#flowgaugerefusals

      - alert: FlowgaugeSlow
        expr: |
          histogram_quantile(0.99, sum by (model, le) (
            rate(flowgauge_request_duration_seconds_bucket{endpoint=~"log_prob|infer"}[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of scoring requests to {{ $labels.model }} take more than a second"
          runbook: docs/operations.md#flowgaugeslow

      - alert: FlowgaugeReloadFailing
        expr: max by (model) (flowgauge_reload_failing) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The current version of {{ $labels.model }} was refused; the previous one is still served"
          runbook: docs/operations.md#flowgaugereloadfailing
