{{/* The operator finds its configurations by these labels, and cert-manager by the annotation. */}}
{{- define "echelon.webhooks.metadata" -}}
{{- $labels := dict "grafana.com/namespace" .Release.Namespace }}
{{- if not .Values.certManager.enabled }}
{{- $_ := set $labels "grafana.com/inject-rollout-operator-ca" "true" }}
{{- end }}
{{- include "echelon.metadata" (dict "root" . "name" (include "echelon.globalName" .) "namespace" "" "labels" $labels) }}
  {{- if .Values.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "echelon.name" . }}
  {{- end }}
{{- end -}}

{{/*
What every webhook has. Takes the root, the hook's values, its name and its side effects,
and its route if that is not its name. caBundle is left out, so that whoever injects it owns it.
*/}}
{{- define "echelon.webhook" -}}
{{- $namespaces := include "echelon.namespaces" .root | splitList "," }}
{{- $webhooks := .root.Values.webhooks -}}
- name: {{ .name }}.{{ include "echelon.globalName" .root }}.echelon.dev
  admissionReviewVersions: [v1]
  sideEffects: {{ .effects }}
  failurePolicy: {{ .hook.failurePolicy | default "Ignore" }}
  timeoutSeconds: {{ .hook.timeoutSeconds | default $webhooks.timeoutSeconds }}
  clientConfig:
    service:
      name: {{ include "echelon.name" .root | quote }}
      namespace: {{ quote .root.Release.Namespace }}
      port: {{ $webhooks.port }}
      path: /admission/{{ .route | default .name }}
  {{- if not (has "*" $namespaces) }}
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}
  {{- else if $webhooks.excludedNamespaces }}
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $webhooks.excludedNamespaces }}}
  {{- end }}
{{- end -}}

{{- define "echelon.rules.statefulSets" -}}
rules:
  - operations: [UPDATE]
    apiGroups: [apps]
    apiVersions: [v1]
    resources: [statefulsets, statefulsets/scale]
    scope: Namespaced
{{- end -}}

{{/* CEL that compares the new count with the old. Takes a path and an operator. A Scale leaves a count of 0 out. */}}
{{- define "echelon.compare" -}}
{{- $count := print (replace "." ".?" .path) ".orValue(0)" -}}
object{{ $count }} {{ .is }} oldObject{{ $count }}
{{- end -}}

{{/* Takes the path of the replicas in the object. In its Scale they are always at .spec.replicas. */}}
{{- define "echelon.condition.decrease" -}}
{{- $usual := include "echelon.compare" (dict "path" ".spec.replicas" "is" "<") -}}
- name: replicas-decrease
  expression: >-
    {{- if eq . ".spec.replicas" }}
    {{ $usual }}
    {{- else }}
    request.kind.group == "autoscaling" ? {{ $usual }} : {{ include "echelon.compare" (dict "path" . "is" "<") }}
    {{- end }}
{{- end -}}

{{- define "echelon.condition.notByOperator" -}}
- name: not-by-the-operator
  expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:{{ include "echelon.account" . }}"
{{- end -}}

{{/* Leaves out the operator's own "deployments", "replicasets" or "pods". Kubernetes makes their suffixes of these characters. */}}
{{- define "echelon.condition.notOwn" -}}
{{- $random := "-[bcdfghjklmnpqrstvwxz2456789]" }}
{{- $suffixes := dict "deployments" "" "replicasets" (print $random "+") "pods" (print $random "+" $random "{5}") -}}
- name: not-the-operator
  expression: >-
    !(request.namespace == "{{ .root.Release.Namespace }}" &&
    request.name.matches("^{{ include "echelon.name" .root }}{{ get $suffixes .resource }}$"))
{{- end -}}
