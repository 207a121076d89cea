# A Prometheus rule file. `max` bridges a change of leader, when two replicas may both have a sample.
groups:
  - name: imagevault
    rules:
      - alert: ImagevaultNotReporting
        expr: absent(imagevault_store_condition)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No manager reports on an ImageStore. Check that one is running, leading and scraped.
      - alert: ImagevaultRunningImagesWithoutBackup
        # A busy cluster always has some image on its way, so the count alone says nothing.
        expr: |
          max by (store) (imagevault_running_images_without_backup) > 0
            and max by (store) (imagevault_longest_backup_wait_seconds) > 1800
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Store {{ $labels.store }} lacks {{ $value }} of the images that run. See: imagevault status"
      - alert: ImagevaultStoreNotReady
        expr: max by (store) (imagevault_store_condition{condition="Ready"}) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Nothing can be exported. See: kubectl describe imagestore {{ $labels.store }}"
      - alert: ImagevaultJobsUnhealthy
        expr: max by (store) (imagevault_store_condition{condition="JobsHealthy"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs cannot start or are killed. See: kubectl describe imagestore {{ $labels.store }}"
      - alert: ImagevaultImagesDamaged
        expr: max by (store) (imagevault_damaged_images) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "Store {{ $labels.store }} has damage that is not repaired. See: kubectl get clusterimages -o wide"
      - alert: ImagevaultVerificationOverdue
        expr: max by (store) (imagevault_verification_age_seconds) > max by (store) (imagevault_verification_max_age_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Store {{ $labels.store }} has not been verified for {{ $value | humanizeDuration }}. See: kubectl describe imagestore {{ $labels.store }}"
      - alert: ImagevaultReplicaBehind
        expr: max by (store) (imagevault_replica_lag_seconds) > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A replica is over an hour behind its source. See: kubectl describe imagestore {{ $labels.store }}"
      - alert: ImagevaultSnapshotOverdue
        # With its default deadline, a run ends within two hours.
        expr: max by (schedule) (imagevault_schedule_overdue_seconds) > 2 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A scheduled snapshot is missing or incomplete. See: kubectl describe exportschedule {{ $labels.schedule }}"
      - alert: ImagevaultLastCopy
        expr: max by (store) (imagevault_last_copy_images) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Store {{ $labels.store }} has the last copy of an image. See: imagevault status"
      - alert: ImagevaultContainersRescued
        expr: max(imagevault_rescued_containers) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Containers run from the backup because they could not pull. See: imagevault status"
      - alert: ImagevaultRescueNotReady
        expr: max by (policy) (imagevault_rescue_ready) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A rescue would fail. See: kubectl describe imagepolicy.imagevault.dev {{ $labels.policy }}"
      - alert: ImagevaultWebhookUnreachable
        expr: max(imagevault_webhook_reachable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The API server cannot call the webhook, so pods start late, unchecked or not at all. See: imagevault status"
      - alert: ImagevaultAdmissionErrors
        expr: |
          sum(rate(imagevault_admission_reviews_total{decision="error"}[10m]))
            / sum(rate(imagevault_admission_reviews_total[10m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook fails over 5% of its calls, which under Wait and Enforce refuses pods.
      - alert: ImagevaultAdmissionSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(imagevault_admission_duration_seconds_bucket[10m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook takes over 100 ms for one call in a hundred. Give the manager more CPU.
      - alert: ImagevaultCertificateExpiring
        expr: min(imagevault_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate is missing or expires within a week. See the manager's log.
