{{- define "imagevault.monitoring" -}}
name: {{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace }}
labels: {{ merge (dict) ((index . 0).Values.monitoring.labels | default dict) (index . 2) (include "imagevault.labels" (index . 0) | fromYaml) | toJson }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "imagevault.monitoring" (list . "imagevault" (dict)) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: imagevault}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "imagevault.monitoring" (list . "imagevault" (dict)) | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "imagevault.monitoring" (list . "imagevault-dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  imagevault.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
