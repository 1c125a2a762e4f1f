rule_files:
  - ../../examples/prometheus/alerts.yml
tests:
  - interval: 1m
    input_series:
      - series: memwatch_leak{job="j", instance="i", name="api", process="main"}
        values: 0 0 0 0 0
      - series: memwatch_leak{job="j", instance="i", name="api", process="worker-0"}
        values: 0 1 1 1 0
      - series: memwatch_cause_info{job="j", instance="i", name="api", process="worker-0"}
        values: _ 1 stale
      - series: memwatch_cause_info{job="j", instance="i", name="api", process="worker-0", line="app.py:8", holder="app.seen"}
        values: _ _ 1 1 stale
      - series: memwatch_seconds_until_limit{job="j", instance="i", name="api", process="main"}
        values: +Inf +Inf +Inf +Inf +Inf
      - series: memwatch_seconds_until_limit{job="j", instance="i", name="api", process="worker-0"}
        values: +Inf 9000 1800 600 +Inf
    alert_rule_test:
      - { eval_time: 0m, alertname: MemwatchLeak, exp_alerts: [] }
      - eval_time: 1m
        alertname: MemwatchLeak
        exp_alerts:
          - exp_labels: { job: j, instance: i, name: api, process: worker-0, severity: warning }
            exp_annotations: { summary: api leaks in worker-0 }
      - eval_time: 2m
        alertname: MemwatchLeak
        exp_alerts:
          - exp_labels:
              { job: j, instance: i, name: api, process: worker-0, severity: warning, line: "app.py:8", holder: app.seen }
            exp_annotations: { summary: "api leaks in worker-0, at app.py:8, held by app.seen" }
      - { eval_time: 4m, alertname: MemwatchLeak, exp_alerts: [] }
      - { eval_time: 2m, alertname: MemwatchLimitNear, exp_alerts: [] }
      - eval_time: 3m
        alertname: MemwatchLimitNear
        exp_alerts:
          - exp_labels: { job: j, instance: i, name: api, severity: critical }
            exp_annotations: { summary: api reaches its memory limit in 10m 0s }
      - { eval_time: 4m, alertname: MemwatchLimitNear, exp_alerts: [] }
