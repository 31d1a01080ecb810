{{/* The operator finds its configurations by these labels, and cert-manager by the annotation. */}}
{{- define "echelon.webhooks.metadata" -}}
{{- $labels := dict "grafana.com/namespace" .Release.Namespace }}
{{- /* Without this, AKS rewrites each namespaceSelector, and the next server-side apply conflicts with it. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if .Values.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print .Release.Namespace "/" (include "echelon.name" .)) }}
{{- else }}
{{- $_ := set $labels "grafana.com/inject-rollout-operator-ca" "true" }}
{{- end }}
{{- include "echelon.metadata" (dict "root" . "name" (include "echelon.globalName" .) "namespace" "" "labels" $labels) }}
  annotations:
    {{- mergeOverwrite $annotations (.Values.webhooks.annotations | default dict) | toYaml | nindent 4 }}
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

{{/* For a StatefulSet or its Scale. A Scale has no first ordinal, so there both sides are 0. */}}
{{- define "echelon.condition.mayRemovePods" -}}
- name: replicas-decrease-or-start-changes
  expression: >-
    {{ include "echelon.compare" (dict "path" ".spec.replicas" "is" "<") }} ||
    {{ include "echelon.compare" (dict "path" ".spec.ordinals.start" "is" "!=") }}
{{- end -}}

{{/* Takes the root. */}}
{{- define "echelon.rules.statefulSetCreation" -}}
rules:
  - operations: [CREATE]
    apiGroups: [apps]
    apiVersions: [v1]
    resources: [statefulsets]
    scope: Namespaced
  {{- range include "echelon.workloads" . | fromJsonArray }}
  {{- if .numberedVersion }}
  - operations: [CREATE]
    apiGroups: [{{ quote .apiGroup }}]
    apiVersions: [{{ quote .numberedVersion }}]
    resources: [{{ quote .resource }}]
    scope: Namespaced
  {{- end }}
  {{- end }}
{{- end -}}

{{/*
Takes whether the StatefulSet must have one of these keys, or none of them.
A key in the wrong place counts too, since the operator takes that setting as meant.
*/}}
{{- define "echelon.condition.scaledOrGuarded" -}}
- name: {{ ternary "scaled-or-guarded" "neither-scaled-nor-guarded" . }}
  expression: >-
    {{ ternary "" "!" . }}["grafana.com/rollout-mirror-replicas-from-resource-name",
    "grafana.com/rollout-mirror-replicas-from-resource-kind",
    "grafana.com/rollout-mirror-replicas-from-resource-api-version",
    "grafana.com/rollout-downscale-leader",
    "grafana.com/rollout-force-replicas",
    "grafana.com/rollout-delayed-downscale",
    "grafana.com/rollout-prepare-delayed-downscale-url",
    "grafana.com/prepare-downscale",
    "grafana.com/no-downscale",
    "echelon.dev/decommission-url"].exists(key,
    key in object.metadata.?labels.orValue({}) || key in object.metadata.?annotations.orValue({}))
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

{{/*
The rules and conditions for the writes to one of workloads. Takes the root, the kind, and "<" for decreases or ">" for
increases. The chart cannot know where a custom resource keeps its count, so any change of its spec may be a decrease.
*/}}
{{- define "echelon.match.workload" -}}
{{- $compare := include "echelon.compare" (dict "path" ".spec.replicas" "is" .is) -}}
rules:
  - operations: [UPDATE]
    apiGroups: [{{ quote .kind.apiGroup }}]
    apiVersions: [{{ .kind.numberedVersion | default "*" | quote }}]
    resources: [{{ quote .kind.resource }}, "{{ .kind.resource }}/scale"]
    scope: Namespaced
matchConditions:
  - name: {{ eq .is "<" | ternary "replicas-may-decrease" "replicas-increase" }}
    expression: >-
      {{- if not (contains "." .kind.apiGroup) }}
      {{ $compare }}
      {{- else if .kind.numberedVersion }}
      {{- $moves := "object.spec.?ordinals != oldObject.spec.?ordinals || object.spec.?reserveOrdinals != oldObject.spec.?reserveOrdinals" }}
      {{- if eq .is "<" }}
      {{ $compare }} || (request.kind.group != "autoscaling" && ({{ $moves }}))
      {{- else }}
      request.kind.group == "autoscaling" ?
      {{ include "echelon.compare" (dict "path" ".spec.replicas" "is" ">=") }} :
      {{ $compare }} && !({{ $moves }})
      {{- end }}
      {{- else }}
      request.kind.group == "autoscaling" ? {{ $compare }} : {{ eq .is "<" | ternary "object.?spec != oldObject.?spec" "false" }}
      {{- end }}
  {{- if has .kind.name (list "deployments.apps" "replicasets.apps") }}
  {{- include "echelon.condition.notOwn" (dict "root" .root "resource" .kind.resource) | nindent 2 }}
  {{- end }}
{{- end -}}
