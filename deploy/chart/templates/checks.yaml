{{- /* What values.schema.json cannot say clearly. */ -}}
{{- if and (has "*" .Values.namespaces) (gt (len .Values.namespaces) 1) }}
{{- fail "namespaces: * stands for every namespace; give it alone, or list the namespaces" }}
{{- end }}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) }}
{{- fail "serviceAccount.name: it is required when serviceAccount.create is false" }}
{{- end }}
{{- if not (regexMatch "^[a-z]" (include "echelon.name" .)) }}
{{- fail "fullnameOverride: it is required when the release's name starts with a digit, since a Service's name cannot" }}
{{- end }}
{{- range $key, $_ := include "echelon.labels" . | fromYaml }}
{{- if hasKey ($.Values.podLabels | default dict) $key }}
{{- fail (printf "podLabels: the chart sets %s itself; remove it" $key) }}
{{- end }}
{{- end }}
