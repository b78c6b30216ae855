# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]

tests:
  - name: one replica goes down, and then the other
    interval: 1m
    input_series:
      - { series: 'up{job="mcpgate", instance="a"}', values: 0x20 }
      - { series: 'up{job="mcpgate", instance="b"}', values: 1x10 0x9 }
    alert_rule_test:
      - { alertname: McpgateDown, eval_time: 10m }
      - alertname: McpgateReplicaDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: mcpgate, instance: a }
            exp_annotations: { summary: a does not answer. }
      - alertname: McpgateDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No replica of mcpgate answers. }

  - name: health gauges alert once they have stayed down
    interval: 1m
    input_series:
      - { series: 'mcpgate_store_up{instance="a"}', values: 1 0x20 }
      - { series: 'mcpgate_redis_up{instance="a"}', values: 1 0x20 }
      - { series: 'mcpgate_config_current{instance="a"}', values: 1 0x20 }
    alert_rule_test:
      - { alertname: McpgateStoreDown, eval_time: 1m }
      - { alertname: McpgateRedisDown, eval_time: 5m }
      - { alertname: McpgateConfigStale, eval_time: 10m }
      - alertname: McpgateStoreDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a has lost its database, and refuses calls." }
      - alertname: McpgateRedisDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a has lost Redis, and limits rates by itself." }
      - alertname: McpgateConfigStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: The config of a is invalid or needs a restart; see its log. }

  - name: certificates with one day left, with thirty, and none yet
    interval: 1m
    input_series:
      - { series: 'mcpgate_certificate_expiry_timestamp_seconds{instance="a"}', values: 86400x70 }
      - { series: 'mcpgate_certificate_expiry_timestamp_seconds{instance="b"}', values: 2592000x70 }
      - { series: 'mcpgate_certificate_expiry_timestamp_seconds{instance="c"}', values: 0x70 }
    alert_rule_test:
      - alertname: McpgateCertificateExpiring
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: The certificate of a is missing or has less than a week left. }
          - exp_labels: { severity: warning, instance: c }
            exp_annotations: { summary: The certificate of c is missing or has less than a week left. }

  - name: a failing server behind a flood of refusals, and one that rarely fails
    interval: 1m
    input_series:
      - { series: 'mcpgate_calls_total{server="a", outcome="ok"}', values: 0+30x20 }
      - { series: 'mcpgate_calls_total{server="a", outcome="failed"}', values: 0+10x20 }
      - { series: 'mcpgate_calls_total{server="a", outcome="limited"}', values: 0+9000x20 }
      - { series: 'mcpgate_calls_total{server="b", outcome="error"}', values: 0+100x20 }
      - { series: 'mcpgate_calls_total{server="b", outcome="failed"}', values: 0+1x20 }
    alert_rule_test:
      - alertname: McpgateServerFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, server: a }
            exp_annotations: { summary: 25% of the calls to a fail. }

  - name: a counter that appears at one, one that rises, and one that stays at zero
    interval: 1m
    input_series:
      - { series: 'mcpgate_withheld_total{server="a"}', values: _x70 1x80 }
      - { series: 'mcpgate_withheld_total{server="b"}', values: 0x70 1x80 }
      - { series: 'mcpgate_withheld_total{server="c"}', values: 0x150 }
    alert_rule_test:
      - { alertname: McpgateDefinitionWithheld, eval_time: 30m }
      - alertname: McpgateDefinitionWithheld
        eval_time: 75m
        exp_alerts:
          - exp_labels: { severity: warning, server: a }
            exp_annotations: { summary: a is not as pinned; run `mcpgate pin --check`. }
          - exp_labels: { severity: warning, server: b }
            exp_annotations: { summary: b is not as pinned; run `mcpgate pin --check`. }
      - { alertname: McpgateDefinitionWithheld, eval_time: 145m }
