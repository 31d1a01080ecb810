{{/* The name of the objects in the release's namespace. It leaves room for a pod's suffixes. */}}
{{- define "echelon.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-echelon") (contains "echelon" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{/* The name of the objects outside it, which releases of one name in two namespaces must not share. */}}
{{- define "echelon.globalName" -}}
{{ include "echelon.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "echelon.account" -}}
{{ .Values.serviceAccount.name | default (include "echelon.name" .) }}
{{- end -}}

{{- define "echelon.host" -}}
{{ include "echelon.globalName" . }}.svc
{{- end -}}

{{/* cert-manager and the operator use different keys, so they must not share a Secret. */}}
{{- define "echelon.secret" -}}
{{ include "echelon.name" . }}-{{ ternary "tls" "certificate" .Values.certManager.enabled }}
{{- end -}}

{{- define "echelon.image" -}}
{{- with .Values.image -}}
{{- if .digest -}}
{{ .repository }}@{{ .digest }}
{{- else -}}
{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ if .fips }}-fips{{ end }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "echelon.selector" -}}
app.kubernetes.io/name: echelon
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "echelon.labels" -}}
{{ include "echelon.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* Takes the root, and optionally a name, a namespace ("" for none) and more labels. */}}
{{- define "echelon.metadata" -}}
metadata:
  name: {{ .name | default (include "echelon.name" .root) | quote }}
  {{- with ternary .namespace .root.Release.Namespace (hasKey . "namespace") }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge (include "echelon.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
{{- end -}}

{{/* The value of -kubernetes.namespace. */}}
{{- define "echelon.namespaces" -}}
{{ .Values.namespaces | default (list .Release.Namespace) | join "," }}
{{- end -}}

{{/* Empty unless webhooks are served. */}}
{{- define "echelon.admits" -}}
{{ if and .Values.webhooks.enabled (not .Values.dryRun) }}true{{ end }}
{{- end -}}

{{/* Empty unless RolloutGroups go to the webhook. After helm upgrade --reuse-values, the key may be absent. */}}
{{- define "echelon.validatesRolloutGroups" -}}
{{ if and (include "echelon.admits" .) (dig "rolloutGroupValidation" "enabled" true .Values.webhooks) }}true{{ end }}
{{- end -}}

{{/*
The kinds in workloads, as a JSON array of objects with name, resource and apiGroup. StatefulSets need no entry.
A kind that Echelon rolls also has numberedVersion, the API version that the operator decodes.
*/}}
{{- define "echelon.workloads" -}}
{{- $kinds := list }}
{{- $numbered := dict "statefulsets.apps.kruise.io" "v1beta1" }}
{{- range without (.Values.workloads | default list) "statefulsets.apps" }}
{{- $parts := splitn "." 2 . }}
{{- $kinds = append $kinds (dict "name" . "resource" $parts._0 "apiGroup" ($parts._1 | default "") "numberedVersion" (get $numbered .)) }}
{{- end }}
{{- toJson $kinds }}
{{- end -}}
