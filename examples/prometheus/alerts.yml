# Prometheus alert rules for `memwatch watch --metrics`.
groups:
  - name: memwatch
    rules:
      # There is no `for`, because memwatch has already waited until it is sure.
      - alert: MemwatchLeak
        expr: >-
          (memwatch_leak == 1)
          * on (job, instance, name, process) group_left (line, holder) memwatch_cause_info
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.name }} leaks in {{ $labels.process }}
            {{- with $labels.line }}, at {{ . }}{{ end }}
            {{- with $labels.holder }}, held by {{ . }}{{ end }}

      - alert: MemwatchLimitNear
        expr: min by (job, instance, name) (memwatch_seconds_until_limit) < 3600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} reaches its memory limit in {{ $value | humanizeDuration }}"
