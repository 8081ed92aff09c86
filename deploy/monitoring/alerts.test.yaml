# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a proxy that stays down, and not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="context-proxy", instance="down"}', values: 1 0x10}
      - {series: 'up{job="context-proxy", instance="restarted"}', values: 1 1 1 1 0 1x6}
    alert_rule_test:
      - alertname: ContextProxyDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: context-proxy, instance: down}
            exp_annotations: &down
              summary: The proxy cannot be scraped, and it is the only way to its gateway.

  - name: no proxy at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - alertname: ContextProxyDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: context-proxy}
            exp_annotations: *down

  - name: a lasting outage, and neither a blip nor a client's mistake
    interval: 1m
    input_series:
      - {series: 'context_proxy_refusals_total{instance="a", cause="lookup_failed"}', values: 1+5x10}
      - {series: 'context_proxy_refusals_total{instance="a", cause="gateway_down"}', values: 1x6 9x3}
      - {series: 'context_proxy_refusals_total{instance="a", cause="not_json"}', values: 1+5x10}
    alert_rule_test:
      - alertname: ContextProxyCannotServe
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cause: lookup_failed}
            exp_annotations: {summary: "Sound requests are being refused: lookup_failed."}

  - name: many turns without an account, and neither a small share nor a handful
    interval: 1m
    input_series:
      - {series: 'context_proxy_runs_total{instance="bad", outcome="enriched"}', values: 1+7x30}
      - {series: 'context_proxy_runs_total{instance="bad", outcome="skipped"}', values: 1+3x30}
      - {series: 'context_proxy_runs_total{instance="bad", outcome="ticketed"}', values: 1+10x30}
      - {series: 'context_proxy_runs_total{instance="good", outcome="enriched"}', values: 1+9x30}
      - {series: 'context_proxy_runs_total{instance="good", outcome="refused"}', values: 1+1x30}
      - {series: 'context_proxy_runs_total{instance="quiet", outcome="refused"}', values: 1+1x30}
    alert_rule_test:
      - alertname: ContextProxyTurnsWithoutAccount
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "Over a fifth of turns are refused, anonymous or sent with no block."}

  - name: slow look-ups, and not fast ones
    interval: 1m
    input_series:
      - {series: 'context_proxy_lookup_seconds_bucket{instance="slow", le="0.2048"}', values: 0+90x20}
      - {series: 'context_proxy_lookup_seconds_bucket{instance="slow", le="0.4096"}', values: 0+100x20}
      - {series: 'context_proxy_lookup_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'context_proxy_lookup_seconds_bucket{instance="fast", le="0.2048"}', values: 0+100x20}
      - {series: 'context_proxy_lookup_seconds_bucket{instance="fast", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: ContextProxySlowLookups
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow}
            exp_annotations: {summary: One look-up in a hundred takes over 250 ms.}

  - name: a segment that fails, and not one that is left out on purpose
    interval: 1m
    input_series:
      - {series: 'context_proxy_segments_total{instance="a", name="rules", outcome="failed"}', values: 1+1x20}
      - {series: 'context_proxy_segments_total{instance="a", name="news", outcome="unchanged"}', values: 1+1x20}
    alert_rule_test:
      - alertname: ContextProxySegmentFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: rules}
            exp_annotations: {summary: The segment rules cannot be read.}

  - name: the first failed reload and a later one, for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'context_proxy_reloads_total{instance="a", outcome="failed"}', values: _ _ 1x30 2x10}
      - {series: 'context_proxy_reloads_total{instance="a", outcome="ok"}', values: 1+1x45}
    alert_rule_test:
      - alertname: ContextProxyReloadFailed
        eval_time: 3m
        exp_alerts: &reload
          - exp_labels: {severity: warning, instance: a, outcome: failed}
            exp_annotations: {summary: "A reload failed. The old settings are in force, and a restart may fail."}
      - {alertname: ContextProxyReloadFailed, eval_time: 25m, exp_alerts: []}
      - {alertname: ContextProxyReloadFailed, eval_time: 36m, exp_alerts: *reload}

  - name: a Safe that stays unreadable, and not one that recovers
    interval: 1m
    input_series:
      - {series: 'context_proxy_safe_read_failures_total{instance="stuck"}', values: 0+4x40}
      - {series: 'context_proxy_safe_read_failures_total{instance="recovered"}', values: 0+4x10 40x30}
    alert_rule_test:
      - alertname: ContextProxySafeUnreadable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck}
            exp_annotations: {summary: "The Safe's owners cannot be read, so the founders may be out of date."}

  - name: one lost audit line, and not a log that is whole
    interval: 1m
    input_series:
      - {series: 'context_proxy_audit_lines_lost_total{instance="blocked"}', values: 0 0 1x5}
      - {series: 'context_proxy_audit_lines_lost_total{instance="whole"}', values: 0x7}
    alert_rule_test:
      - alertname: ContextProxyAuditLinesLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: blocked}
            exp_annotations:
              summary: Broker calls were made with no audit line. See what reads the proxy's standard error.
