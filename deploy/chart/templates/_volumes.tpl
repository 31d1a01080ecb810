{{/* Each of these two is "true" or empty. After helm upgrade --reuse-values, volumes may be absent. */}}
{{- define "echelon.growsVolumes" -}}
{{- if (.Values.volumes | default dict).grow }}true{{ end }}
{{- end -}}

{{- define "echelon.recreates" -}}
{{- if and (.Values.volumes | default dict).recreate (not .Values.dryRun) }}true{{ end }}
{{- end -}}

{{/* In each namespace that is served. */}}
{{- define "echelon.rules.volumes" }}
{{- if include "echelon.growsVolumes" . }}
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch{{ if not .Values.dryRun }}, patch{{ end }}]
{{- end }}
{{- if include "echelon.recreates" . }}
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [create, delete]
{{- end }}
{{- end -}}
