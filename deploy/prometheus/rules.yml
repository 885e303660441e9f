# One job is one group of workers. The runbook is docs/runbook.md; rules.test.yml makes each alert fire.
groups:
  - name: dialwatch
    rules:
      # Incidents a second, whether the budget let them open or not.
      - record: job:dialwatch_incidents:rate1h
        expr: |
          sum by (job) (rate(dialwatch_alerts_total{state="open"}[1h]))
          + sum by (job) (rate(dialwatch_alerts_held_total{by="budget"}[1h]))

      # A target is ours by its job's name, or by having given our metrics: a job may hold every pod of a cluster.
      - alert: DialwatchDown
        expr: |
          up{job=~"dialwatch.*"} == 0
          or (up == 0 and on (job, instance) last_over_time({__name__=~"dialwatch_(gate_)?ready"}[1d]))
          or absent(dialwatch_ready)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A worker or `serve` does not answer, or there is no worker.
          runbook: docs/runbook.md#dialwatchdown

      - alert: DialwatchNotReady
        expr: dialwatch_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A worker is waiting for Kafka, its group or a restore.
          runbook: docs/runbook.md#dialwatchnotready

      - alert: DialwatchLag
        expr: sum by (job) (dialwatch_lag_calls) > 1000 + 120 * sum by (job) (rate(dialwatch_calls_total[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Over two minutes of work is waiting.
          runbook: docs/runbook.md#dialwatchlag

      - alert: DialwatchDeadFeed
        expr: time() - max by (job, partition) (dialwatch_last_call_timestamp_seconds) > 900
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A partition has had no call for 15 minutes.
          runbook: docs/runbook.md#dialwatchdeadfeed

      - alert: DialwatchRejects
        expr: |
          sum by (job) (rate(dialwatch_rejects_total{record="call"}[10m]))
          > 0.01 * sum by (job) (rate(dialwatch_calls_total[10m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over 1% of calls are rejected.
          runbook: docs/runbook.md#dialwatchrejects

      - alert: DialwatchRecordsUnaccounted
        expr: max by (job, partition) (dialwatch_unaccounted_records) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The records that a partition has read do not add up to what became of them.
          runbook: docs/runbook.md#dialwatchrecordsunaccounted

      - alert: DialwatchAlertStorm
        expr: |
          3600 * job:dialwatch_incidents:rate1h > 50
          unless job:dialwatch_incidents:rate1h < 5 * avg_over_time(job:dialwatch_incidents:rate1h[1d] offset 1h)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Incidents begin at five times the last day's rate, and over 50 an hour.
          runbook: docs/runbook.md#dialwatchalertstorm

      - alert: DialwatchUnmatchedLabels
        expr: |
          sum by (job) (increase(dialwatch_labels_total{outcome="unmatched"}[6h]))
          > 5 + 0.2 * sum by (job) (increase(dialwatch_labels_total[6h]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a fifth of verdicts match no calls.
          runbook: docs/runbook.md#dialwatchunmatchedlabels

      - alert: DialwatchStaleModel
        expr: |
          time() - max by (job) (dialwatch_model_timestamp_seconds) > 3 * 86400
          unless max by (job) (dialwatch_learner_frozen) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The model has not changed for three days, though it is not frozen.
          runbook: docs/runbook.md#dialwatchstalemodel

      - alert: DialwatchDivergingModel
        expr: |
          dialwatch_model_version
          < on (job) group_left max by (job) (dialwatch_learner_model_version offset 2m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A worker scores with an older model than the learner's.
          runbook: docs/runbook.md#dialwatchdivergingmodel

      - alert: DialwatchRefreshFailed
        expr: |
          sum by (job) (increase(dialwatch_refreshes_total{outcome!="done"}[30m])) > 0
          unless sum by (job) (increase(dialwatch_refreshes_total{outcome="done"}[30m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Refreshes fail, so the roles are ageing.
          runbook: docs/runbook.md#dialwatchrefreshfailed

      - alert: DialwatchFallingPrecision
        expr: |
          max by (job) (dialwatch_precision_ratio)
          < 0.7 * max by (job) (max_over_time(dialwatch_precision_ratio[7d]))
          and max by (job) (min_over_time(dialwatch_tested_labels[7d])) >= 100
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Precision is below 70% of the week's best.
          runbook: docs/runbook.md#dialwatchfallingprecision

      - alert: DialwatchSightingsLag
        expr: max by (job) (min_over_time(dialwatch_lag_sightings[10m])) > 1000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Range and account alerts are late.
          runbook: docs/runbook.md#dialwatchsightingslag

      - alert: DialwatchDeckRefused
        expr: sum by (job) (increase(dialwatch_rate_decks_total{outcome="refused"}[1h])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A rate deck was refused, so calls are priced by the old one.
          runbook: docs/runbook.md#dialwatchdeckrefused

      - alert: DialwatchPolicyRefused
        expr: sum by (job) (increase(dialwatch_policies_refused_total[1h])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A policy was refused, so customers are held to the old one.
          runbook: docs/runbook.md#dialwatchpolicyrefused

      - alert: DialwatchPoliciesDiffer
        expr: max by (job) (dialwatch_policy_version) != min by (job) (dialwatch_policy_version)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Workers use different versions of the policy.
          runbook: docs/runbook.md#dialwatchpoliciesdiffer

      - alert: DialwatchCodebooksRefused
        expr: sum by (job) (increase(dialwatch_refused_codebooks_total[6h])) > 5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Verdicts keep making codebooks that would flag far too many lines.
          runbook: docs/runbook.md#dialwatchcodebooksrefused

      - alert: DialwatchMoneyHeld
        expr: |
          sum by (job) (dialwatch_money_at_risk{state="held"})
          > sum by (job) (increase(dialwatch_alerted_money_total[1d]))
          and sum by (job) (increase(dialwatch_alerts_held_total{by="budget"}[1d])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: More money waits behind the budget than the last day's alerts showed.
          runbook: docs/runbook.md#dialwatchmoneyheld

      - alert: DialwatchGateOpen
        expr: dialwatch_gate_ready == 0 or rate(dialwatch_failed_requests_total{reason="token"}[5m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The gate cannot refuse calls.
          runbook: docs/runbook.md#dialwatchgateopen

      - alert: DialwatchBlocksCapped
        expr: sum by (job) (increase(dialwatch_automatic_blocks_total{outcome="capped"}[30m])) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Lines are over the limit, but the hour's automatic blocks are used up.
          runbook: docs/runbook.md#dialwatchblockscapped

      - alert: DialwatchNotificationsFail
        expr: sum by (job, receiver) (rate(dialwatch_notifications_total{outcome="failed"}[5m])) > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: A receiver does not take its notifications.
          runbook: docs/runbook.md#dialwatchnotificationsfail

      - alert: DialwatchEndsLost
        expr: |
          sum by (job) (increase(dialwatch_followed_calls_total{fate="dropped"}[1h]))
          > 5 + 0.05 * sum by (job) (increase(dialwatch_followed_calls_total{fate="ended"}[1h]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Many calls in progress never end.
          runbook: docs/runbook.md#dialwatchendslost

      - alert: DialwatchCallsTooOld
        expr: sum by (job) (increase(dialwatch_calls_total{outcome="too_old"}[1h])) > 10
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Calls are too old to count, and go unscored.
          runbook: docs/runbook.md#dialwatchcallstooold

      - alert: DialwatchLateCalls
        expr: |
          sum by (job) (rate(dialwatch_call_lateness_seconds_bucket{le="21600.0"}[1h]))
          < 0.95 * sum by (job) (rate(dialwatch_call_lateness_seconds_count[1h]))
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Over 5% of calls come more than 6 hours late.
          runbook: docs/runbook.md#dialwatchlatecalls

      - alert: DialwatchCallsAhead
        expr: sum by (job) (increase(dialwatch_calls_ahead_total[1h])) > 10
        for: 12h
        labels:
          severity: warning
        annotations:
          summary: For half a day, some calls have been dated over a day ahead of the others.
          runbook: docs/runbook.md#dialwatchcallsahead
