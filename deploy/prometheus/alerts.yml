groups:
  - name: foundation
    rules:
      - alert: FoundationDown
        expr: (sum(up{job="foundation"}) or vector(0)) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No replica answers scrapes. Check the processes and the key file.

      - alert: FoundationReplicaDown
        expr: up{job="foundation"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A replica does not answer scrapes.

      - alert: FoundationDatabaseDown
        expr: foundation_db_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A replica cannot reach PostgreSQL.

      - alert: FoundationServerErrors
        expr: (sum(rate(foundation_http_requests_total{route!~"/live|/ready|/health|/metrics",status=~"5.."}[5m])) or vector(0)) / sum(rate(foundation_http_requests_total{route!~"/live|/ready|/health|/metrics"}[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 5% of requests get a 5xx answer.

      - alert: FoundationShedding
        expr: sum(rate(foundation_http_shed_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Requests are refused for load. Add replicas.

      - alert: FoundationSlowSearch
        expr: histogram_quantile(0.95, sum by (le) (rate(foundation_search_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Over 5% of searches take more than a second.

      - alert: FoundationToolErrors
        expr: (sum(rate(foundation_tool_calls_total{outcome="error"}[5m])) or vector(0)) / sum(rate(foundation_tool_calls_total[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Over a quarter of tool calls fail.

      - alert: FoundationDatabaseErrors
        expr: sum(rate(foundation_db_errors_total[5m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Queries keep failing. Check the log and the disk.

      - alert: FoundationPoolFull
        expr: avg_over_time(foundation_db_pool_connections{state="busy"}[5m]) / ignoring (state) foundation_db_pool_limit > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The pool is nearly always full. Look for slow queries, or raise DATABASE_POOL_SIZE.

      - alert: FoundationEmbeddingErrors
        expr: sum(rate(foundation_embedding_batches_total{outcome="error"}[5m])) / sum(rate(foundation_embedding_batches_total[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Embedding fails, so recall falls back on keywords.

      - alert: FoundationProviderErrors
        expr: sum(rate(foundation_provider_requests_total{outcome!="ok"}[5m])) / sum(rate(foundation_provider_requests_total[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Over a quarter of provider requests fail or are throttled.

      - alert: FoundationBudgetSpent
        expr: sum(increase(foundation_ledger_reservations_total{outcome="declined"}[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A budget keeps declining model calls.

      - alert: FoundationMaintenanceFailed
        expr: sum(increase(foundation_maintenance_jobs_total{outcome="error"}[1h])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A maintenance job failed in the last hour.

      - alert: FoundationResearchFailing
        expr: sum(increase(foundation_research_jobs_total{outcome="error"}[1h])) > 2
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Several research jobs failed in the last hour.

      - alert: FoundationLeasesLost
        expr: sum(increase(foundation_job_leases_lost_total[15m])) > 2
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Jobs keep losing their leases. Look for stalled replicas.

      - alert: FoundationActorDown
        expr: foundation_actor_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: An actor is not running.

      - alert: FoundationActorRestarting
        expr: increase(foundation_actor_restarts_total[15m]) > 3
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: An actor keeps restarting. The log says why.

      - alert: FoundationMailboxBacklog
        expr: min_over_time(foundation_actor_mailbox_depth[5m]) > 16
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An actor is not keeping up with its messages.
