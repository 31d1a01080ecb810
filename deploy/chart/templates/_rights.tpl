{{/* A role with its binding. Takes the root, a name, a namespace ("" for the cluster) and rules. No rules, no role. */}}
{{- define "echelon.grant" -}}
{{- if trim .rules }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "echelon.metadata" . }}
rules:
  {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "echelon.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "echelon.account" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}
{{- end -}}

{{/* Takes the root and one item of references. The operator never writes the status of a built-in kind. */}}
{{- define "echelon.rules.reference" }}
{{- $writes := and (not .root.Values.dryRun) (contains "." .kind.apiGroup) (dig "writeBack" true .kind) }}
{{- with .kind }}
- apiGroups: [{{ quote .apiGroup }}]
  resources: [{{ quote .resource }}]
  verbs: [list, watch]
- apiGroups: [{{ quote .apiGroup }}]
  resources: ["{{ .resource }}/scale"]
  verbs: [get]
{{- if $writes }}
- apiGroups: [{{ quote .apiGroup }}]
  resources: ["{{ .resource }}{{ if dig "statusSubresource" true . }}/status{{ end }}"]
  verbs: [patch]
{{- end }}
{{- end }}
{{- end -}}

{{/* In each namespace that is served. */}}
{{- define "echelon.rules.served" }}
{{- $writes := not .Values.dryRun }}
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch{{ if $writes }}, delete, patch{{ end }}]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get{{ if $writes }}, create, update{{ end }}]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch{{ if $writes }}, patch{{ end }}]
{{- if $writes }}
- apiGroups: [apps]
  resources: [statefulsets/status]
  verbs: [update]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}
- apiGroups: [rollout-operator.grafana.com]
  resources: [zoneawarepoddisruptionbudgets]
  verbs: [get, list, watch]
{{- range prepend .Values.references (dict "apiGroup" "rollout-operator.grafana.com" "resource" "replicatemplates") }}
{{- if not .clusterScoped }}
{{- include "echelon.rules.reference" (dict "root" $ "kind" .) }}
{{- end }}
{{- end }}
{{- if and (include "echelon.admits" .) .Values.webhooks.noDownscale.enabled }}
{{- range .Values.webhooks.noDownscale.extraResources }}
- apiGroups: [{{ quote .apiGroup }}]
  resources: [{{ quote .resource }}]
  verbs: [get]
{{- end }}
{{- end }}
{{- end -}}

{{/* In the release's namespace. RBAC cannot limit create to a name. */}}
{{- define "echelon.rules.home" }}
{{- if not .Values.dryRun }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [echelon]
  verbs: [get, update]
{{- end }}
{{- if and (include "echelon.admits" .) (not .Values.certManager.enabled) }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "echelon.secret" . | quote }}]
  verbs: [get, update]
{{- end }}
{{- end -}}

{{/* In kube-node-lease. After helm upgrade --reuse-values the key may be absent, so its default is repeated here. */}}
{{- define "echelon.rules.nodeLeases" }}
{{- if dig "readNodeLeases" true .Values.rbac }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch]
{{- end }}
{{- end -}}

{{/* On objects that have no namespace. */}}
{{- define "echelon.rules.cluster" }}
{{- if .Values.rbac.readDefinitions }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
{{- end }}
{{- if include "echelon.admits" . }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list, watch]
{{- if not .Values.certManager.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "echelon.globalName" . | quote }}]
  verbs: [patch]
{{- end }}
{{- end }}
{{- range .Values.references }}
{{- if .clusterScoped }}
{{- include "echelon.rules.reference" (dict "root" $ "kind" .) }}
{{- end }}
{{- end }}
{{- end -}}
