{{/*
clusters.peerAccess as JSON, which is empty unless that is enabled. After helm upgrade --reuse-values any key may be
absent, so the defaults are repeated here.
*/}}
{{- define "echelon.peerAccess" -}}
{{- $given := (.Values.clusters | default dict).peerAccess | default dict }}
{{- $access := dict }}
{{- if $given.enabled }}
{{- range $key, $default := dict "groups" list "references" false "serviceAccount" true "token" true "subjects" list }}
{{- $_ := set $access $key (dig $key $default $given) }}
{{- end }}
{{- end }}
{{- toJson $access }}
{{- end -}}

{{- define "echelon.peerAccount" -}}
{{ include "echelon.name" . }}-peer
{{- end -}}

{{/* For the other clusters' operators, in each namespace that is served. */}}
{{- define "echelon.rules.peer" }}
{{- $access := include "echelon.peerAccess" . | fromJson }}
{{- if $access.groups }}
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [list, watch]
- apiGroups: [echelon.dev]
  resources: [rolloutgroups]
  verbs: [list, watch]
{{- range include "echelon.workloads" . | fromJsonArray }}
- apiGroups: [{{ quote .apiGroup }}]
  resources: [{{ quote .resource }}]
  verbs: [list, watch]
- apiGroups: [{{ quote .apiGroup }}]
  resources: ["{{ .resource }}/scale"]
  verbs: [get]
{{- end }}
{{- /* A list or a watch that selects one name passes resourceNames. RBAC cannot limit create to a name. */}}
- apiGroups: [""]
  resources: [configmaps]
  {{- if not (has "*" $access.groups) }}
  resourceNames:
    {{- range $access.groups }}
    - echelon-{{ . }}
    {{- end }}
  {{- end }}
  verbs: [get, list, watch{{ if not .Values.dryRun }}, update{{ end }}]
{{- if not .Values.dryRun }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
{{- end }}
{{- end }}
{{- if $access.references }}
{{- include "echelon.rules.namespacedReferences" . }}
{{- end }}
{{- end -}}
