---
# Prometheus rules for report.prom.
groups:
  - name: kubetrust
    rules:
      - alert: KubetrustError
        expr: kubetrust_findings{severity="error"} > 0
        labels: {severity: critical}
        annotations:
          summary: "The preflight found {{ $labels.code }} on {{ $labels.host }}."

      # The preflight knows which certificates rotate by themselves, and which CAs are still needed.
      - alert: KubetrustCertificateEnding
        expr: >-
          kubetrust_certificate_not_after_seconds - time() < 30 * 86400
          and on (cluster, host) kubetrust_findings{code="expiring"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.host }} ends in {{ $value | humanizeDuration }}."

      - alert: KubetrustNotRunning
        expr: time() - kubetrust_last_run_seconds > 2 * 86400 or absent(kubetrust_last_run_seconds)
        labels: {severity: warning}
        annotations:
          summary: The preflight has not run for two days.

      # Leave this rule out if something else backs your clusters up.
      - alert: KubetrustBackupOld
        expr: time() - kubetrust_last_backup_seconds > 86400
        labels: {severity: warning}
        annotations:
          summary: The cluster has had no backup for a day.
