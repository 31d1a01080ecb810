{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "echelon.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  {{- /* A broken operator must not hold up a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "echelon.selector" . | nindent 6 }}
{{- end }}
