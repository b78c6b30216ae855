# Prometheus alert rules. They expect the scrape job to be named mcpgate.
groups:
  - name: mcpgate
    rules:
      - alert: McpgateDown
        expr: absent(up{job="mcpgate"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of mcpgate answers.

      - alert: McpgateReplicaDown
        expr: up{job="mcpgate"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: McpgateStoreDown
        expr: mcpgate_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost its database, and refuses calls."

      - alert: McpgateRedisDown
        expr: mcpgate_redis_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost Redis, and limits rates by itself."

      - alert: McpgateConfigStale
        expr: mcpgate_config_current == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The config of {{ $labels.instance }} is invalid or needs a restart; see its log.

      # The time is 0 until ACME has got the first one.
      - alert: McpgateCertificateExpiring
        expr: mcpgate_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The certificate of {{ $labels.instance }} is missing or has less than a week left.

      # Refusals are left out, so that a flood of them cannot hide a server that is down.
      - alert: McpgateServerFailing
        expr: |
          sum by (server) (rate(mcpgate_calls_total{outcome="failed"}[5m]))
            / sum by (server) (rate(mcpgate_calls_total{outcome=~"ok|error|cancelled|failed"}[5m]))
            > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.server }} fail."

      # increase() misses a counter that first appears above zero.
      - alert: McpgateDefinitionWithheld
        expr: |
          sum by (server) (
            increase(mcpgate_withheld_total[1h]) > 0
            or (mcpgate_withheld_total > 0 unless mcpgate_withheld_total offset 1h)
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} is not as pinned; run `mcpgate pin --check`."
