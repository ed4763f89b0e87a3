# Prometheus rules for the metrics of dblockotel and dblockgauges, as OpenTelemetry's Prometheus exporter names them.
# Every process reports the same gauges, so those rules take the maximum.
#
# A counter's series begins at its first event, which increase() does not see. So each rule for a rare event also fires for a series that is new.
groups:
  - name: dblock
    rules:
      - alert: DblockLockLost
        expr: increase(dblock_losses_total[10m]) > 0 or (dblock_losses_total unless dblock_losses_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: Work was cut short by an outage, a frozen process, or a TTL that is too short.
      - alert: DblockRenewalsFailing
        expr: increase(dblock_renewal_failures_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Locks are about to be lost. Look at the pool and the database.
      - alert: DblockAcquiresFailing
        expr: increase(dblock_acquires_total{outcome="error"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The database is down or read-only, or a privilege is missing.
      - alert: DblockLongWaits
        expr: histogram_quantile(0.99, sum by (le) (rate(dblock_wait_duration_seconds_bucket[10m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A lock is heavily contended, or its holder is stuck.
      - alert: DblockJobFailed
        expr: >-
          increase(dblock_runs_total{outcome="failed"}[1h]) > 0
          or (dblock_runs_total{outcome="failed"} unless dblock_runs_total{outcome="failed"} offset 1h)
        labels: {severity: warning}
        annotations:
          summary: A run of the job has used up its attempts.
      # This suits jobs that run at least once a day. It needs eight days of retention.
      - alert: DblockJobSilent
        expr: >-
          sum by (job_name) (max_over_time(dblock_runs_total{outcome="succeeded"}[7d] offset 26h))
          unless sum by (job_name) (increase(dblock_runs_total{outcome="succeeded"}[26h])) > 0
          unless sum by (job_name) (
            max_over_time(dblock_runs_total{outcome="succeeded"}[26h]) unless dblock_runs_total{outcome="succeeded"} offset 26h)
        labels: {severity: warning}
        annotations:
          summary: No run of the job has succeeded for over a day.
      - alert: DblockIdempotentCallsFailing
        expr: increase(dblock_idempotent_calls_total{outcome="failed"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Handlers are failing, or their responses cannot be stored.
      - alert: DblockReaperFailing
        expr: increase(dblock_reap_failures_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Tables are growing, because a privilege or a table is missing.
      - alert: DblockGaugesUnreadable
        expr: min by (source) (dblock_gauges_unreadable) > 0 or absent(dblock_gauges_unreadable)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A database is out of reach, or no process reports the gauges, so the alerts on backlogs cannot fire.
      - alert: DblockDeadMessages
        expr: max by (topic, group) (dblock_outbox_dead) > 0
        labels: {severity: critical}
        annotations:
          summary: Dead letters are holding up their keys. Redrive or discard them.
      - alert: DblockDeadWebhooks
        expr: max(dblock_webhook_dead) > 0
        labels: {severity: warning}
        annotations:
          summary: Notices have used up their attempts. Redrive or discard them.
      - alert: DblockOldBacklog
        expr: max by (topic, group) (dblock_outbox_oldest_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A consumer group is paused, has no consumer, is failing, or cannot keep up.
      - alert: DblockSagaStuck
        expr: max by (name) (dblock_saga_open{standing="stuck"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A saga needs a person.
      # The threshold must be above two TTLs plus the coordinator's Timeout.
      - alert: DblockBranchInDoubt
        expr: max(dblock_xa_oldest_seconds) > 180
        labels: {severity: critical}
        annotations:
          summary: A prepared branch is holding row locks. A database is out of reach, or no coordinator is running.
