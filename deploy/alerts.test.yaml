# promtool test rules deploy/alerts.test.yaml
rule_files: [chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a stall fires across a change of leader, and ends with the stall
    interval: 1m
    input_series:
      - series: echelon_group_state{job="e", instance="1", namespace="db", rollout_group="ingester", state="Stalled"}
        values: 1x2 stale
      - series: echelon_group_state{job="e", instance="2", namespace="db", rollout_group="ingester", state="Stalled"}
        values: _x3 1x5 stale
      - series: echelon_group_state{job="e", instance="1", namespace="other", rollout_group="ingester", state="Paused"}
        values: 1x20
    alert_rule_test:
      - {alertname: EchelonRolloutStalled, eval_time: 4m}
      - alertname: EchelonRolloutStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: e, namespace: db, rollout_group: ingester}
            exp_annotations:
              summary: db/ingester has made no progress within its deadline.
              runbook: docs/monitoring.md#echelonrolloutstalled
      - {alertname: EchelonRolloutStalled, eval_time: 12m}

  - name: only a reference that stays unreadable fires
    interval: 1m
    input_series:
      - series: echelon_zone_reason{job="e", namespace="db", rollout_group="g", statefulset="a", reason="ReferenceUnreadable"}
        values: 1x15
      - series: echelon_zone_reason{job="e", namespace="db", rollout_group="g", statefulset="b", reason="ReferenceUnreadable"}
        values: 1x3 stale
      - series: echelon_zone_reason{job="e", namespace="db", rollout_group="g", statefulset="c", reason="DownscaleDelayed"}
        values: 1x15
    alert_rule_test:
      - alertname: EchelonReferenceUnreadable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: e, namespace: db, rollout_group: g, statefulset: a}
            exp_annotations:
              summary: db/a cannot read its reference, so it does not scale.
              runbook: docs/monitoring.md#echelonreferenceunreadable

  - name: a zone is adrift when it fails to scale, and not when it is delayed, on target or without one
    interval: 1m
    input_series:
      - {series: 'echelon_zone_desired_replicas{job="e", namespace="db", rollout_group="g", statefulset="failing"}', values: 3x40}
      - {series: 'echelon_zone_replicas{job="e", namespace="db", rollout_group="g", statefulset="failing"}', values: 5x40}
      - {series: 'echelon_zone_reason{job="e", namespace="db", rollout_group="g", statefulset="failing", reason="PrepareFailed"}', values: 1x40}
      - {series: 'echelon_zone_desired_replicas{job="e", namespace="db", rollout_group="g", statefulset="delayed"}', values: 3x40}
      - {series: 'echelon_zone_replicas{job="e", namespace="db", rollout_group="g", statefulset="delayed"}', values: 5x40}
      - {series: 'echelon_zone_reason{job="e", namespace="db", rollout_group="g", statefulset="delayed", reason="DownscaleDelayed"}', values: 1x40}
      - {series: 'echelon_zone_desired_replicas{job="e", namespace="db", rollout_group="g", statefulset="settled"}', values: 3x40}
      - {series: 'echelon_zone_replicas{job="e", namespace="db", rollout_group="g", statefulset="settled"}', values: 3x40}
      - {series: 'echelon_zone_replicas{job="e", namespace="db", rollout_group="g", statefulset="unknown"}', values: 3x40}
    alert_rule_test:
      - {alertname: EchelonReplicasAdrift, eval_time: 29m}
      - alertname: EchelonReplicasAdrift
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: e, namespace: db, rollout_group: g, statefulset: failing}
            exp_annotations:
              summary: db/failing should have 3 replicas, and does not.
              runbook: docs/monitoring.md#echelonreplicasadrift

  - name: failed calls fire, and refusals, one failure and other people's webhooks do not
    interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_rejection_count{name="pod-eviction.e.db.echelon.dev", error_type="calling_webhook_error"}', values: 0+2x20}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="replicas-owner.e.db.echelon.dev"}', values: 0+2x20}
      - {series: 'rollout_operator_request_duration_seconds_count{job="e", route="admission_no_delete", status_code="408"}', values: 0+2x20}
      - {series: 'apiserver_admission_webhook_rejection_count{name="no-downscale.e.db.echelon.dev", error_type="no_error"}', values: 0+2x20}
      - {series: 'apiserver_admission_webhook_rejection_count{name="no-downscale.e.db.echelon.dev", error_type="calling_webhook_error"}', values: 0 1x19}
      - {series: 'apiserver_admission_webhook_rejection_count{name="policy.example.com", error_type="calling_webhook_error"}', values: 0+2x20}
      - {series: 'rollout_operator_request_duration_seconds_count{job="e", route="admission_pod_eviction", status_code="200"}', values: 0+2x20}
      - {series: 'rollout_operator_request_duration_seconds_count{job="e", route="ready", status_code="500"}', values: 0+2x20}
    alert_rule_test:
      - alertname: EchelonWebhookFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, name: pod-eviction.e.db.echelon.dev}
            exp_annotations:
              summary: Calls to the webhook pod-eviction.e.db.echelon.dev fail.
              runbook: docs/monitoring.md#echelonwebhookfailing
          - exp_labels: {severity: critical, name: replicas-owner.e.db.echelon.dev}
            exp_annotations:
              summary: Calls to the webhook replicas-owner.e.db.echelon.dev fail.
              runbook: docs/monitoring.md#echelonwebhookfailing
          - exp_labels: {severity: critical, job: e, route: admission_no_delete}
            exp_annotations:
              summary: Calls to the webhook admission_no_delete fail.
              runbook: docs/monitoring.md#echelonwebhookfailing

  - name: one replica with an old certificate fires
    interval: 1m
    input_series:
      - {series: 'echelon_certificate_expiry_timestamp_seconds{job="e", instance="1"}', values: 518400x20}
      - {series: 'echelon_certificate_expiry_timestamp_seconds{job="e", instance="2"}', values: 31536000x20}
      - {series: 'echelon_certificate_expiry_timestamp_seconds{job="sound", instance="1"}', values: 691200x20}
    alert_rule_test:
      - alertname: EchelonCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: e}
            exp_annotations:
              summary: The webhook certificate of e has less than 7 days left.
              runbook: docs/monitoring.md#echeloncertificateexpiring

  - name: a release fires when its replicas only stand by, or are gone
    interval: 1m
    input_series:
      - {series: 'echelon_build_info{job="sound", instance="1"}', values: 1x20}
      - {series: 'echelon_leader{job="sound", instance="1"}', values: 1x20}
      - {series: 'echelon_leader{job="sound", instance="2"}', values: 0x20}
      - {series: 'echelon_build_info{job="idle", instance="1"}', values: 1x20}
      - {series: 'echelon_leader{job="idle", instance="1"}', values: 0x20}
      - {series: 'echelon_build_info{job="gone", instance="1"}', values: 1x2 stale}
      - {series: 'echelon_leader{job="gone", instance="1"}', values: 1x2 stale}
    alert_rule_test:
      - alertname: EchelonNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: idle}
            exp_annotations:
              summary: No replica of idle leads, so nothing scales or rolls.
              runbook: docs/monitoring.md#echelonnoleader
          - exp_labels: {severity: critical, job: gone}
            exp_annotations:
              summary: No replica of gone leads, so nothing scales or rolls.
              runbook: docs/monitoring.md#echelonnoleader

  - name: an operator that was never scraped fires
    interval: 1m
    alert_rule_test:
      - alertname: EchelonNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Echelon leads, so nothing scales or rolls.
              runbook: docs/monitoring.md#echelonnoleader

  - name: a budget fires while it stays invalid
    interval: 1m
    input_series:
      - {series: 'rollout_operator_zpdb_configurations_observed_total{job="e", result="invalid"}', values: 0+1x14 14x10}
      - {series: 'rollout_operator_zpdb_configurations_observed_total{job="sound", result="updated"}', values: 0+1x25}
    alert_rule_test:
      - alertname: EchelonBudgetInvalid
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: e}
            exp_annotations:
              summary: e sees an invalid ZoneAwarePodDisruptionBudget.
              runbook: docs/monitoring.md#echelonbudgetinvalid
      - {alertname: EchelonBudgetInvalid, eval_time: 22m}

  - name: one replica that is cut off fires at once, until its contact is back
    interval: 1m
    input_series:
      - {series: 'echelon_api_server_contact_lost{job="e", instance="1"}', values: 0 0 1 1 0}
      - {series: 'echelon_api_server_contact_lost{job="e", instance="2"}', values: 0x4}
    alert_rule_test:
      - {alertname: EchelonAPIServerContactLost, eval_time: 1m}
      - alertname: EchelonAPIServerContactLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: e}
            exp_annotations:
              summary: A replica of e is cut off from the API server, so its reports are out of date.
              runbook: docs/monitoring.md#echelonapiservercontactlost
      - {alertname: EchelonAPIServerContactLost, eval_time: 4m}
