{{/*
A role with its binding. Takes the root, a name, a namespace ("" for the cluster), rules, and optionally subjects in
place of the operator's account. No rules, no role.
*/}}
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
  {{- with .subjects }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  - kind: ServiceAccount
    name: {{ include "echelon.account" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
  {{- end }}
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

{{/* On the kinds of references that are in a namespace, and on those that are not. */}}
{{- define "echelon.rules.namespacedReferences" }}
{{- range prepend .Values.references (dict "apiGroup" "rollout-operator.grafana.com" "resource" "replicatemplates") }}
{{- if not .clusterScoped }}
{{- include "echelon.rules.reference" (dict "root" $ "kind" .) }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "echelon.rules.clusterScopedReferences" }}
{{- range .Values.references }}
{{- if .clusterScoped }}
{{- include "echelon.rules.reference" (dict "root" $ "kind" .) }}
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
  verbs: [get{{ if (.Values.clusters | default dict).name }}, list, watch{{ end }}{{ if $writes }}, create, update{{ end }}]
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
{{- if and .Values.updateInPlace $writes }}
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get]
- apiGroups: [""]
  resources: [pods/resize]
  verbs: [patch]
{{- end }}
{{- range include "echelon.workloads" . | fromJsonArray }}
- apiGroups: [{{ quote .apiGroup }}]
  resources: [{{ quote .resource }}]
  verbs: [get, list, watch{{ if $writes }}, patch{{ end }}]
- apiGroups: [{{ quote .apiGroup }}]
  resources: ["{{ .resource }}/scale"]
  verbs: [get{{ if $writes }}, patch{{ end }}]
{{- if and .numberedVersion $writes }}
- apiGroups: [{{ quote .apiGroup }}]
  resources: ["{{ .resource }}/status"]
  verbs: [update]
{{- end }}
{{- end }}
{{- include "echelon.rules.volumes" . }}
- apiGroups: [rollout-operator.grafana.com]
  resources: [zoneawarepoddisruptionbudgets]
  verbs: [get, list, watch]
- apiGroups: [echelon.dev]
  resources: [rolloutgroups]
  verbs: [get, list, watch]
{{- if $writes }}
- apiGroups: [echelon.dev]
  resources: [rolloutgroups/status]
  verbs: [update]
{{- end }}
{{- /* After helm upgrade --reuse-values, rolloutGroups may be absent. */}}
{{- $rolloutGroups := .Values.rolloutGroups | default dict }}
{{- if $rolloutGroups.exec }}
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [create]
{{- end }}
{{- with $rolloutGroups.secrets }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ toJson . }}
  verbs: [get]
{{- end }}
{{- include "echelon.rules.namespacedReferences" . }}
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
{{- $issuesCertificate := and (include "echelon.admits" .) (not .Values.certManager.enabled) }}
{{- if or $issuesCertificate (include "echelon.validatesRolloutGroups" .) (include "echelon.recreates" .) }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- end }}
{{- /* The key that signs approved specs and stored copies. This name is the default of -rollout-groups.key-secret. */}}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [echelon-approval-key]
  verbs: [get]
{{- if $issuesCertificate }}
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

{{/* On objects that have no namespace. After helm upgrade --reuse-values, readNodes may be absent. */}}
{{- define "echelon.rules.cluster" }}
{{- if .Values.rbac.readDefinitions }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
{{- end }}
{{- if dig "readNodes" true .Values.rbac }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}
{{- if include "echelon.validatesRolloutGroups" . }}
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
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
{{- include "echelon.rules.clusterScopedReferences" . }}
{{- end -}}
