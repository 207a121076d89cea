# For `promtool test rules`.
rule_files: [../../../config/chart/monitoring/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: passing trouble wakes nobody
    interval: 5m
    input_series:
      - {series: 'imagevault_running_images_without_backup{store="default",pod="a"}', values: 2x24}
      - {series: 'imagevault_longest_backup_wait_seconds{store="default",pod="a"}', values: 0+300x9 40x14}
      - {series: 'imagevault_store_condition{store="default",condition="Ready",pod="a"}', values: 0 0 1x22}
      - {series: 'imagevault_store_condition{store="default",condition="JobsHealthy",pod="a"}', values: 0 0 1x22}
      - {series: 'imagevault_store_condition{store="default",condition="Refilling",pod="a"}', values: 0x24}
      - {series: 'imagevault_damaged_images{store="default",pod="a"}', values: 1x9 0x14}
      - {series: 'imagevault_replica_lag_seconds{store="offsite",pod="a"}', values: 0+300x13 900x10}
      - {series: 'imagevault_schedule_overdue_seconds{schedule="nightly",pod="a"}', values: 0+300x22 0 0}
      - {series: 'imagevault_last_copy_images{store="default",pod="a"}', values: 0x24}
      - {series: 'imagevault_rescued_containers{pod="a"}', values: 0x24}
      - {series: 'imagevault_rescue_ready{policy="default",pod="a"}', values: 0x3 1x20}
      - {series: 'imagevault_webhook_reachable{pod="a"}', values: 0 1x23}
      - {series: 'imagevault_admission_reviews_total{decision="admitted"}', values: 0+100x24}
      - {series: 'imagevault_admission_reviews_total{decision="error"}', values: 0+1x24}
      - {series: 'imagevault_admission_duration_seconds_bucket{le="0.1"}', values: 0+100x24}
      - {series: 'imagevault_admission_duration_seconds_bucket{le="0.5"}', values: 0+100x24}
      - {series: 'imagevault_admission_duration_seconds_bucket{le="+Inf"}', values: 0+100x24}
      - {series: 'imagevault_certificate_expiry_timestamp_seconds{pod="a"}', values: 864000x24}
      - {series: 'imagevault_certificate_expiry_timestamp_seconds{pod="b"}', values: 864000x24}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: lasting trouble fires each alert once, however many replicas report it
    interval: 5m
    input_series:
      - {series: 'imagevault_running_images_without_backup{store="default",pod="a"}', values: 2x24}
      - {series: 'imagevault_store_condition{store="default",condition="Ready",pod="a"}', values: 0x24}
      - {series: 'imagevault_store_condition{store="default",condition="JobsHealthy",pod="a"}', values: 0x24}
      - {series: 'imagevault_store_condition{store="default",condition="Refilling",pod="a"}', values: 1x24}
      - {series: 'imagevault_damaged_images{store="default",pod="a"}', values: 1x24}
      - {series: 'imagevault_replica_lag_seconds{store="offsite",pod="a"}', values: 0+300x24}
      - {series: 'imagevault_schedule_overdue_seconds{schedule="nightly",pod="a"}', values: 3600+300x24}
      - {series: 'imagevault_last_copy_images{store="default",pod="a"}', values: 1x24}
      - {series: 'imagevault_rescued_containers{pod="a"}', values: 1x24}
      - {series: 'imagevault_rescue_ready{policy="default",pod="a"}', values: 0x24}
      - {series: 'imagevault_webhook_reachable{pod="a"}', values: 0x24}
      - {series: 'imagevault_admission_reviews_total{decision="admitted"}', values: 0+100x24}
      - {series: 'imagevault_admission_reviews_total{decision="error"}', values: 0+10x24}
      - {series: 'imagevault_admission_duration_seconds_bucket{le="0.1"}', values: 0+90x24}
      - {series: 'imagevault_admission_duration_seconds_bucket{le="0.5"}', values: 0+100x24}
      - {series: 'imagevault_admission_duration_seconds_bucket{le="+Inf"}', values: 0+100x24}
      - {series: 'imagevault_certificate_expiry_timestamp_seconds{pod="a"}', values: 864000x24}
      - {series: 'imagevault_certificate_expiry_timestamp_seconds{pod="b"}', values: 432000x24}
      - {series: 'imagevault_running_images_without_backup{store="default",pod="b"}', values: 2x24}
      - {series: 'imagevault_longest_backup_wait_seconds{store="default",pod="a"}', values: 0+300x24}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="ImagevaultStoreNotReady"}', value: 1}
          - {labels: '{alertname="ImagevaultJobsUnhealthy"}', value: 1}
          - {labels: '{alertname="ImagevaultImagesDamaged"}', value: 1}
          - {labels: '{alertname="ImagevaultReplicaBehind"}', value: 1}
          - {labels: '{alertname="ImagevaultSnapshotOverdue"}', value: 1}
          - {labels: '{alertname="ImagevaultLastCopy"}', value: 1}
          - {labels: '{alertname="ImagevaultContainersRescued"}', value: 1}
          - {labels: '{alertname="ImagevaultRescueNotReady"}', value: 1}
          - {labels: '{alertname="ImagevaultWebhookUnreachable"}', value: 1}
          - {labels: '{alertname="ImagevaultAdmissionErrors"}', value: 1}
          - {labels: '{alertname="ImagevaultAdmissionSlow"}', value: 1}
          - {labels: '{alertname="ImagevaultCertificateExpiring"}', value: 1}
          - {labels: '{alertname="ImagevaultRunningImagesWithoutBackup"}', value: 1}
    alert_rule_test:
      - alertname: ImagevaultRunningImagesWithoutBackup
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, store: default}
            exp_annotations: {summary: "Store default lacks 2 of the images that run. See: imagevault status"}

  - name: verification is overdue by each store's own limit
    interval: 5m
    input_series:
      - {series: 'imagevault_verification_age_seconds{store="stalled",pod="a"}', values: 1209600+300x24}
      - {series: 'imagevault_verification_max_age_seconds{store="stalled",pod="a"}', values: 1209600x24}
      - {series: 'imagevault_verification_age_seconds{store="monthly",pod="a"}', values: 1209600+300x24}
      - {series: 'imagevault_verification_max_age_seconds{store="monthly",pod="a"}', values: 5184000x24}
      - {series: 'imagevault_verification_age_seconds{store="late",pod="a"}', values: 1209600+300x9 0+300x14}
      - {series: 'imagevault_verification_max_age_seconds{store="late",pod="a"}', values: 1209600x24}
    alert_rule_test:
      - alertname: ImagevaultVerificationOverdue
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, store: stalled}
            exp_annotations: {summary: "Store stalled has not been verified for 14d 2h 0m 0s. See: kubectl describe imagestore stalled"}

  - name: silence is noticed
    interval: 5m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ImagevaultNotReporting"}', value: 1}
