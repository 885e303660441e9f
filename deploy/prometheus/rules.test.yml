# promtool test rules rules.test.yml
# In each test, job dialwatch-bad has the fault and dialwatch-good comes near it. Only the first may fire.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="dialwatch-bad"}', values: 0x20}
      - {series: 'up{job="dialwatch-good"}', values: 0 0 0 1x17}
      - {series: 'dialwatch_ready{job="dialwatch-good"}', values: _ _ _ 1x17}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchDown", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  # Kubernetes' annotations put every pod in one job. Only ours count, and only once they fail.
  - interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", instance="good"}', values: 1x30}
      - {series: 'dialwatch_ready{job="kubernetes-pods", instance="good"}', values: 1x30}
      - {series: 'up{job="kubernetes-pods", instance="worker"}', values: 1x10 0x19}
      - {series: 'dialwatch_ready{job="kubernetes-pods", instance="worker"}', values: 1x10 stale}
      - {series: 'up{job="kubernetes-pods", instance="serve"}', values: 1x10 0x19}
      - {series: 'dialwatch_gate_ready{job="kubernetes-pods", instance="serve"}', values: 1x10 stale}
      - {series: 'up{job="kubernetes-pods", instance="another-program"}', values: 0x30}
    promql_expr_test:
      - expr: count by (job, instance) (ALERTS{alertname="DialwatchDown", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (job, instance) (ALERTS{alertname="DialwatchDown", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{job="kubernetes-pods", instance="worker"}', value: 1}
          - {labels: '{job="kubernetes-pods", instance="serve"}', value: 1}
  # The last worker has gone, and is no longer a target.
  - interval: 1m
    input_series:
      - {series: 'up{job="dialwatch", instance="serve"}', values: 1x30}
      - {series: 'dialwatch_ready{job="dialwatch", instance="worker"}', values: 1x10 stale}
    promql_expr_test:
      - expr: count by (job, instance) (ALERTS{alertname="DialwatchDown", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_ready{job="dialwatch-bad"}', values: 0x20}
      - {series: 'dialwatch_ready{job="dialwatch-good"}', values: 0x5 1x15}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchNotReady", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_lag_calls{job="dialwatch-bad"}', values: 20000x30}
      - {series: 'dialwatch_lag_calls{job="dialwatch-good"}', values: 10000x30}
      - {series: 'dialwatch_calls_total{job="dialwatch-bad"}', values: 0+6000x30}
      - {series: 'dialwatch_calls_total{job="dialwatch-good"}', values: 0+6000x30}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchLag", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_last_call_timestamp_seconds{job="dialwatch-bad"}', values: 0x30}
      - {series: 'dialwatch_last_call_timestamp_seconds{job="dialwatch-good"}', values: 0+40x30}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchDeadFeed", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_rejects_total{job="dialwatch-bad", record="call"}', values: 0+20x30}
      - {series: 'dialwatch_rejects_total{job="dialwatch-good", record="call"}', values: 0+5x30}
      - {series: 'dialwatch_calls_total{job="dialwatch-bad"}', values: 0+1000x30}
      - {series: 'dialwatch_calls_total{job="dialwatch-good"}', values: 0+1000x30}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchRejects", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_unaccounted_records{job="dialwatch-bad", partition="0"}', values: 0x3 1x7}
      - {series: 'dialwatch_unaccounted_records{job="dialwatch-good", partition="0"}', values: 0x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchRecordsUnaccounted", alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_alerts_total{job="dialwatch-bad", state="open"}', values: 0+1x180 180+1x60}
      - {series: 'dialwatch_alerts_total{job="dialwatch-good", state="open"}', values: 0+10x240}
      - {series: 'dialwatch_alerts_held_total{job="dialwatch-bad", by="budget"}', values: 0x180 0+9x60}
      - {series: 'dialwatch_alerts_held_total{job="dialwatch-good", by="budget"}', values: 0x240}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchAlertStorm", alertstate="firing"})
        eval_time: 4h
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_labels_total{job="dialwatch-bad", outcome="unmatched"}', values: 0+1x60}
      - {series: 'dialwatch_labels_total{job="dialwatch-good", outcome="unmatched"}', values: 0+1x60}
      - {series: 'dialwatch_labels_total{job="dialwatch-bad", outcome="learned"}', values: 0+1x60}
      - {series: 'dialwatch_labels_total{job="dialwatch-good", outcome="learned"}', values: 0+5x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchUnmatchedLabels", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_model_timestamp_seconds{job="dialwatch-bad"}', values: -300000x40}
      - {series: 'dialwatch_model_timestamp_seconds{job="dialwatch-good"}', values: -300000x40}
      - {series: 'dialwatch_learner_frozen{job="dialwatch-bad"}', values: 0x40}
      - {series: 'dialwatch_learner_frozen{job="dialwatch-good"}', values: 1x40}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchStaleModel", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_model_version{job="dialwatch-bad"}', values: 3x20}
      - {series: 'dialwatch_model_version{job="dialwatch-good"}', values: 0+5x20}
      - {series: 'dialwatch_learner_model_version{job="dialwatch-bad"}', values: 2+5x20}
      - {series: 'dialwatch_learner_model_version{job="dialwatch-good"}', values: 2+5x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchDivergingModel", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_refreshes_total{job="dialwatch-bad", outcome="crashed"}', values: 0 1x20}
      - {series: 'dialwatch_refreshes_total{job="dialwatch-good", outcome="crashed"}', values: 0 1x20}
      - {series: 'dialwatch_refreshes_total{job="dialwatch-bad", outcome="done"}', values: 0x21}
      - {series: 'dialwatch_refreshes_total{job="dialwatch-good", outcome="done"}', values: 0 0 1x19}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchRefreshFailed", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_precision_ratio{job="dialwatch-bad"}', values: 0.8x10 0.5x70}
      - {series: 'dialwatch_precision_ratio{job="dialwatch-good"}', values: 0.8x10 0.6x70}
      - {series: 'dialwatch_tested_labels{job="dialwatch-bad"}', values: 500x81}
      - {series: 'dialwatch_tested_labels{job="dialwatch-good"}', values: 500x81}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchFallingPrecision", alertstate="firing"})
        eval_time: 80m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_lag_sightings{job="dialwatch-bad"}', values: 2000+100x20}
      - {series: 'dialwatch_lag_sightings{job="dialwatch-good"}', values: 5000x14 3 5000x4}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchSightingsLag", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_rate_decks_total{job="dialwatch-bad", outcome="refused"}', values: 0 1x20}
      - {series: 'dialwatch_rate_decks_total{job="dialwatch-good", outcome="refused"}', values: 1x21}
      - {series: 'dialwatch_rate_decks_total{job="dialwatch-good", outcome="used"}', values: 0 1x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchDeckRefused", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_policies_refused_total{job="dialwatch-bad"}', values: 0 1x20}
      - {series: 'dialwatch_policies_refused_total{job="dialwatch-good"}', values: 1x21}
      - {series: 'dialwatch_policy_version{job="dialwatch-bad", instance="a"}', values: 1 2x20}
      - {series: 'dialwatch_policy_version{job="dialwatch-bad", instance="b"}', values: 1x21}
      - {series: 'dialwatch_policy_version{job="dialwatch-good", instance="a"}', values: 1x13 2x7}
      - {series: 'dialwatch_policy_version{job="dialwatch-good", instance="b"}', values: 1x15 2x5}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchPolicyRefused", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
      - expr: count by (job) (ALERTS{alertname="DialwatchPoliciesDiffer", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_refused_codebooks_total{job="dialwatch-bad"}', values: 0+1x8 8x30}
      - {series: 'dialwatch_refused_codebooks_total{job="dialwatch-good"}', values: 0+1x3 3x35}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchCodebooksRefused", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_money_at_risk{job="dialwatch-bad", state="held"}', values: 90x80}
      - {series: 'dialwatch_money_at_risk{job="dialwatch-good", state="held"}', values: 20x80}
      - {series: 'dialwatch_alerted_money_total{job="dialwatch-bad", cause="intruder"}', values: 0 50x80}
      - {series: 'dialwatch_alerted_money_total{job="dialwatch-good", cause="intruder"}', values: 0 50x80}
      - {series: 'dialwatch_alerts_held_total{job="dialwatch-bad", by="budget"}', values: 0 4x80}
      - {series: 'dialwatch_alerts_held_total{job="dialwatch-good", by="budget"}', values: 0 4x80}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchMoneyHeld", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_gate_ready{job="dialwatch-bad"}', values: 0x20}
      - {series: 'dialwatch_gate_ready{job="dialwatch-good"}', values: 0x5 1x15}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchGateOpen", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_automatic_blocks_total{job="dialwatch-bad", outcome="capped"}', values: 0 0 3x18}
      - {series: 'dialwatch_automatic_blocks_total{job="dialwatch-good", outcome="made"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchBlocksCapped", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_notifications_total{job="dialwatch-bad", receiver="desk", outcome="failed"}', values: 0+1x30}
      - {series: 'dialwatch_notifications_total{job="dialwatch-good", receiver="desk", outcome="failed"}', values: 0+1x5 5x25}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchNotificationsFail", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_followed_calls_total{job="dialwatch-bad", fate="dropped"}', values: 0+2x60}
      - {series: 'dialwatch_followed_calls_total{job="dialwatch-bad", fate="ended"}', values: 0+10x60}
      - {series: 'dialwatch_followed_calls_total{job="dialwatch-good", fate="dropped"}', values: 0+2x60}
      - {series: 'dialwatch_followed_calls_total{job="dialwatch-good", fate="ended"}', values: 0+100x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchEndsLost", alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_calls_total{job="dialwatch-bad", outcome="too_old"}', values: 0x10 40x20}
      - {series: 'dialwatch_calls_total{job="dialwatch-good", outcome="too_old"}', values: 0x10 3x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchCallsTooOld", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'dialwatch_call_lateness_seconds_bucket{job="dialwatch-bad", le="21600.0"}', values: 0+70x60}
      - {series: 'dialwatch_call_lateness_seconds_bucket{job="dialwatch-good", le="21600.0"}', values: 0+98x60}
      - {series: 'dialwatch_call_lateness_seconds_count{job="dialwatch-bad"}', values: 0+100x60}
      - {series: 'dialwatch_call_lateness_seconds_count{job="dialwatch-good"}', values: 0+100x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchLateCalls", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
  - interval: 5m
    input_series:
      - {series: 'dialwatch_calls_ahead_total{job="dialwatch-bad"}', values: 0+10x160}
      - {series: 'dialwatch_calls_ahead_total{job="dialwatch-good"}', values: 0+10x80 800x80}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DialwatchCallsAhead", alertstate="firing"})
        eval_time: 13h
        exp_samples: [{labels: '{job="dialwatch-bad"}', value: 1}]
