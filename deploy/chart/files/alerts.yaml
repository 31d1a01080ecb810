groups:
  - name: echelon
    rules:
      - alert: EchelonRolloutStalled
        expr: max by (job, namespace, rollout_group) (echelon_group_state{state="Stalled"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rollout_group }} has made no progress within its deadline."
          runbook: docs/monitoring.md#echelonrolloutstalled

      - alert: EchelonReferenceUnreadable
        expr: max by (job, namespace, rollout_group, statefulset) (echelon_zone_reason{reason="ReferenceUnreadable"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.statefulset }} cannot read its reference, so it does not scale."
          runbook: docs/monitoring.md#echelonreferenceunreadable

      - alert: EchelonReplicasAdrift
        # The waits that are left out may last for hours by design.
        expr: |
          max by (job, namespace, rollout_group, statefulset) (echelon_zone_desired_replicas)
            != max by (job, namespace, rollout_group, statefulset) (echelon_zone_replicas)
          unless on (job, namespace, statefulset)
            echelon_zone_reason{reason=~"DownscaleDelayed|PauseBetweenZones|Decommissioning|StepSettling|OtherZoneScalingDown|OtherZoneRolling"}
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.statefulset }} should have {{ $value }} replicas, and does not."
          runbook: docs/monitoring.md#echelonreplicasadrift

      - alert: EchelonWebhookFailing
        # The operator cannot count the calls that never reach it, so two of these counters are the API server's.
        expr: |
          sum by (name) (rate(apiserver_admission_webhook_rejection_count{name=~".+[.]echelon[.]dev", error_type="calling_webhook_error"}[5m])) > 0
          or
          sum by (name) (rate(apiserver_admission_webhook_fail_open_count{name=~".+[.]echelon[.]dev"}[5m])) > 0
          or
          sum by (job, route) (rate(rollout_operator_request_duration_seconds_count{route=~"admission_.+", status_code!="200"}[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Calls to the webhook {{ or $labels.name $labels.route }} fail."
          runbook: docs/monitoring.md#echelonwebhookfailing

      - alert: EchelonCertificateExpiring
        expr: min by (job) (echelon_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The webhook certificate of {{ $labels.job }} has less than 7 days left."
          runbook: docs/monitoring.md#echeloncertificateexpiring

      - alert: EchelonNoLeader
        # The first part names the job for a day after its last scrape. The second takes over when none is left.
        expr: |
          (max by (job) (max_over_time(echelon_build_info[1d])) unless max by (job) (echelon_leader) == 1)
          or
          absent_over_time(echelon_build_info[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'No replica of {{ or $labels.job "Echelon" }} leads, so nothing scales or rolls.'
          runbook: docs/monitoring.md#echelonnoleader

      - alert: EchelonAPIServerContactLost
        # There is no "for", since the operator has already given its watches time to start again.
        expr: max by (job) (echelon_api_server_contact_lost) == 1
        labels:
          severity: warning
        annotations:
          summary: "A replica of {{ $labels.job }} is cut off from the API server, so its reports are out of date."
          runbook: docs/monitoring.md#echelonapiservercontactlost

      - alert: EchelonBudgetInvalid
        expr: sum by (job) (rate(rollout_operator_zpdb_configurations_observed_total{result="invalid"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} sees an invalid ZoneAwarePodDisruptionBudget."
          runbook: docs/monitoring.md#echelonbudgetinvalid
