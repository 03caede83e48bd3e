# Each alert fires on bad series, and stays quiet on healthy ones.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: FoundationDown fires
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers scrapes. Check the processes and the key file.

  - name: FoundationDown is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="foundation",instance="a"}', values: 1x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationDown

  - name: FoundationReplicaDown fires
    interval: 1m
    input_series:
      - {series: 'up{job="foundation",instance="a"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: foundation, instance: a}
            exp_annotations:
              summary: A replica does not answer scrapes.

  - name: FoundationReplicaDown is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="foundation",instance="a"}', values: 1x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationReplicaDown

  - name: FoundationDatabaseDown fires
    interval: 1m
    input_series:
      - {series: 'foundation_db_up{job="foundation",instance="a"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationDatabaseDown
        exp_alerts:
          - exp_labels: {severity: critical, job: foundation, instance: a}
            exp_annotations:
              summary: A replica cannot reach PostgreSQL.

  - name: FoundationDatabaseDown is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_db_up{job="foundation",instance="a"}', values: 1x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationDatabaseDown

  - name: FoundationServerErrors fires
    interval: 1m
    input_series:
      - {series: 'foundation_http_requests_total{job="foundation",instance="a",route="/mcp",status="500"}', values: 0+60x40}
      - {series: 'foundation_http_requests_total{job="foundation",instance="a",route="/mcp",status="200"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationServerErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 5% of requests get a 5xx answer.

  - name: FoundationServerErrors is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_http_requests_total{job="foundation",instance="a",route="/ready",status="503"}', values: 0+60x40}
      - {series: 'foundation_http_requests_total{job="foundation",instance="a",route="/mcp",status="200"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationServerErrors

  - name: FoundationShedding fires
    interval: 1m
    input_series:
      - {series: 'foundation_http_shed_total{job="foundation",instance="a"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationShedding
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Requests are refused for load. Add replicas.

  - name: FoundationShedding is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_http_shed_total{job="foundation",instance="a"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationShedding

  - name: FoundationSlowSearch fires
    interval: 1m
    input_series:
      - {series: 'foundation_search_duration_seconds_bucket{job="foundation",instance="a",le="0.1"}', values: 0x40}
      - {series: 'foundation_search_duration_seconds_bucket{job="foundation",instance="a",le="10"}', values: 0+60x40}
      - {series: 'foundation_search_duration_seconds_bucket{job="foundation",instance="a",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationSlowSearch
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 5% of searches take more than a second.

  - name: FoundationSlowSearch is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_search_duration_seconds_bucket{job="foundation",instance="a",le="0.1"}', values: 0+60x40}
      - {series: 'foundation_search_duration_seconds_bucket{job="foundation",instance="a",le="10"}', values: 0+60x40}
      - {series: 'foundation_search_duration_seconds_bucket{job="foundation",instance="a",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationSlowSearch

  - name: FoundationToolErrors fires
    interval: 1m
    input_series:
      - {series: 'foundation_tool_calls_total{job="foundation",instance="a",outcome="error"}', values: 0+60x40}
      - {series: 'foundation_tool_calls_total{job="foundation",instance="a",outcome="ok"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationToolErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a quarter of tool calls fail.

  - name: FoundationToolErrors is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_tool_calls_total{job="foundation",instance="a",outcome="error"}', values: 0x40}
      - {series: 'foundation_tool_calls_total{job="foundation",instance="a",outcome="ok"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationToolErrors

  - name: FoundationDatabaseErrors fires
    interval: 1m
    input_series:
      - {series: 'foundation_db_errors_total{job="foundation",instance="a"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationDatabaseErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Queries keep failing. Check the log and the disk.

  - name: FoundationDatabaseErrors is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_db_errors_total{job="foundation",instance="a"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationDatabaseErrors

  - name: FoundationPoolFull fires
    interval: 1m
    input_series:
      - {series: 'foundation_db_pool_connections{job="foundation",instance="a",state="busy"}', values: 10x40}
      - {series: 'foundation_db_pool_limit{job="foundation",instance="a"}', values: 10x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationPoolFull
        exp_alerts:
          - exp_labels: {severity: warning, job: foundation, instance: a}
            exp_annotations:
              summary: The pool is nearly always full. Look for slow queries, or raise DATABASE_POOL_SIZE.

  - name: FoundationPoolFull is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_db_pool_connections{job="foundation",instance="a",state="busy"}', values: 2x40}
      - {series: 'foundation_db_pool_limit{job="foundation",instance="a"}', values: 10x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationPoolFull

  - name: FoundationEmbeddingErrors fires
    interval: 1m
    input_series:
      - {series: 'foundation_embedding_batches_total{job="foundation",instance="a",outcome="error"}', values: 0+60x40}
      - {series: 'foundation_embedding_batches_total{job="foundation",instance="a",outcome="ok"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationEmbeddingErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Embedding fails, so recall falls back on keywords.

  - name: FoundationEmbeddingErrors is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_embedding_batches_total{job="foundation",instance="a",outcome="error"}', values: 0x40}
      - {series: 'foundation_embedding_batches_total{job="foundation",instance="a",outcome="ok"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationEmbeddingErrors

  - name: FoundationProviderErrors fires
    interval: 1m
    input_series:
      - {series: 'foundation_provider_requests_total{job="foundation",instance="a",outcome="error"}', values: 0+60x40}
      - {series: 'foundation_provider_requests_total{job="foundation",instance="a",outcome="ok"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationProviderErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a quarter of provider requests fail or are throttled.

  - name: FoundationProviderErrors is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_provider_requests_total{job="foundation",instance="a",outcome="error"}', values: 0x40}
      - {series: 'foundation_provider_requests_total{job="foundation",instance="a",outcome="ok"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationProviderErrors

  - name: FoundationBudgetSpent fires
    interval: 1m
    input_series:
      - {series: 'foundation_ledger_reservations_total{job="foundation",instance="a",outcome="declined"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A budget keeps declining model calls.

  - name: FoundationBudgetSpent is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_ledger_reservations_total{job="foundation",instance="a",outcome="declined"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationBudgetSpent

  - name: FoundationMaintenanceFailed fires
    interval: 1m
    input_series:
      - {series: 'foundation_maintenance_jobs_total{job="foundation",instance="a",outcome="error"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationMaintenanceFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A maintenance job failed in the last hour.

  - name: FoundationMaintenanceFailed is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_maintenance_jobs_total{job="foundation",instance="a",outcome="error"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationMaintenanceFailed

  - name: FoundationResearchFailing fires
    interval: 1m
    input_series:
      - {series: 'foundation_research_jobs_total{job="foundation",instance="a",outcome="error"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationResearchFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Several research jobs failed in the last hour.

  - name: FoundationResearchFailing is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_research_jobs_total{job="foundation",instance="a",outcome="error"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationResearchFailing

  - name: FoundationLeasesLost fires
    interval: 1m
    input_series:
      - {series: 'foundation_job_leases_lost_total{job="foundation",instance="a"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationLeasesLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Jobs keep losing their leases. Look for stalled replicas.

  - name: FoundationLeasesLost is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_job_leases_lost_total{job="foundation",instance="a"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationLeasesLost

  - name: FoundationActorDown fires
    interval: 1m
    input_series:
      - {series: 'foundation_actor_up{job="foundation",instance="a",actor="index"}', values: 0x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationActorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: foundation, instance: a, actor: index}
            exp_annotations:
              summary: An actor is not running.

  - name: FoundationActorDown is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_actor_up{job="foundation",instance="a",actor="index"}', values: 1x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationActorDown

  - name: FoundationActorRestarting fires
    interval: 1m
    input_series:
      - {series: 'foundation_actor_restarts_total{job="foundation",instance="a",actor="index"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationActorRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: foundation, instance: a, actor: index}
            exp_annotations:
              summary: An actor keeps restarting. The log says why.

  - name: FoundationActorRestarting is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_actor_restarts_total{job="foundation",instance="a",actor="index"}', values: 0x10 1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationActorRestarting

  - name: FoundationMailboxBacklog fires
    interval: 1m
    input_series:
      - {series: 'foundation_actor_mailbox_depth{job="foundation",instance="a",actor="index"}', values: 50x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationMailboxBacklog
        exp_alerts:
          - exp_labels: {severity: warning, job: foundation, instance: a, actor: index}
            exp_annotations:
              summary: An actor is not keeping up with its messages.

  - name: FoundationMailboxBacklog is quiet
    interval: 1m
    input_series:
      - {series: 'foundation_actor_mailbox_depth{job="foundation",instance="a",actor="index"}', values: 0x20 50 0x19}
    alert_rule_test:
      - eval_time: 30m
        alertname: FoundationMailboxBacklog
