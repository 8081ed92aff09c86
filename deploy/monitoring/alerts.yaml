# Scrape the admin port as the job `context-proxy`.
groups:
  - name: context-proxy
    rules:
      - alert: ContextProxyDown
        expr: up{job="context-proxy"} == 0 or absent(up{job="context-proxy"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The proxy cannot be scraped, and it is the only way to its gateway.

      - alert: ContextProxyCannotServe
        expr: >-
          sum by (instance, cause) (rate(context_proxy_refusals_total{
            cause=~"gateway_down|lookup_failed|out_of_memory|plugin_missing|segment_failed|too_many_connections"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Sound requests are being refused: {{ $labels.cause }}."

      # A ticketed turn is counted again when the plugin asks for its block.
      # If your channels are open to people with no account, take `anonymous` out.
      - alert: ContextProxyTurnsWithoutAccount
        expr: >-
          sum by (instance) (rate(context_proxy_runs_total{outcome=~"refused|anonymous|skipped"}[10m]))
          / sum by (instance) (rate(context_proxy_runs_total{outcome!="ticketed"}[10m])) > 0.2
          and sum by (instance) (increase(context_proxy_runs_total{outcome!="ticketed"}[10m])) >= 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of turns are refused, anonymous or sent with no block.

      - alert: ContextProxySlowLookups
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(context_proxy_lookup_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One look-up in a hundred takes over 250 ms.

      - alert: ContextProxySegmentFailing
        expr: sum by (instance, name) (rate(context_proxy_segments_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The segment {{ $labels.name }} cannot be read."

      # A series that starts at 1 has no increase, so the second half catches the first failure.
      - alert: ContextProxyReloadFailed
        expr: >-
          increase(context_proxy_reloads_total{outcome="failed"}[15m]) > 0
          or (context_proxy_reloads_total{outcome="failed"} > 0
            unless context_proxy_reloads_total{outcome="failed"} offset 15m)
        labels: {severity: warning}
        annotations:
          summary: A reload failed. The old settings are in force, and a restart may fail.

      - alert: ContextProxySafeUnreadable
        expr: increase(context_proxy_safe_read_failures_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The Safe's owners cannot be read, so the founders may be out of date.

      - alert: ContextProxyAuditLinesLost
        expr: increase(context_proxy_audit_lines_lost_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Broker calls were made with no audit line. See what reads the proxy's standard error.
