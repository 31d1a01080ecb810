{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "echelon.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "echelon.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.scrapeTimeout }}
      scrapeTimeout: {{ . }}
      {{- end }}
      {{- /* A group's namespace label has to win over the operator's own. */}}
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ .Release.Namespace }}/{{ include "echelon.name" . }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "echelon.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{- /* The names echelon-<group> belong to ledgers. */}}
{{ include "echelon.metadata" (dict "root" . "name" (print "dashboard-" (include "echelon.name" .)) "labels" .Values.dashboard.labels) }}
data:
  echelon.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
