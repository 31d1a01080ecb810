{{- /* What values.schema.json cannot say clearly. */ -}}
{{- if and (has "*" .Values.namespaces) (gt (len .Values.namespaces) 1) }}
{{- fail "namespaces: * stands for every namespace; give it alone, or list the namespaces" }}
{{- end }}
{{- if and (.Values.volumes | default dict).recreate (not (include "echelon.growsVolumes" .)) }}
{{- fail "volumes.recreate: it needs volumes.grow; set both" }}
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
{{- $secretName := dig "secret" "name" "" .Values.prometheus }}
{{- $secretItems := include "echelon.prometheus.items" . }}
{{- if and $secretItems (not $secretName) }}
{{- fail "prometheus.secret.name: it is required with tokenKey, caKey or headerKeys" }}
{{- end }}
{{- if and $secretName (not $secretItems) }}
{{- fail "prometheus.secret: say which of the Secret's keys to use, with tokenKey, caKey or headerKeys" }}
{{- end }}
{{- $hasURL := or .Values.prometheus.url (contains "-prometheus.url" (join " " .Values.extraArgs)) }}
{{- if and (or $secretName .Values.prometheus.headers) (not $hasURL) }}
{{- fail "prometheus.url: it is required with prometheus.headers or prometheus.secret" }}
{{- end }}
{{- if and .Values.prometheus.caConfigMap (dig "secret" "caKey" "" .Values.prometheus) }}
{{- fail "prometheus.caConfigMap: prometheus.secret.caKey would take its place; give only one of them" }}
{{- end }}
{{- range $header, $_ := .Values.prometheus.headers }}
{{- if eq (lower $header) "authorization" }}
{{- fail "prometheus.headers: Authorization would show in the pod's arguments; use prometheus.secret" }}
{{- end }}
{{- end }}
{{- $clusters := .Values.clusters | default dict }}
{{- $access := include "echelon.peerAccess" . | fromJson }}
{{- if and (not $clusters.name) (or $clusters.peersSecret $access.groups) }}
{{- fail "clusters.name: it is required with clusters.peersSecret or clusters.peerAccess.groups" }}
{{- end }}
{{- if $access }}
{{- if not .Values.rbac.create }}
{{- fail "clusters.peerAccess.enabled: it creates Roles, and rbac.create is false; set that to true, or leave peerAccess off" }}
{{- end }}
{{- if not (or $access.groups $access.references) }}
{{- fail "clusters.peerAccess: it would grant nothing; name the groups that span clusters in groups, or set references" }}
{{- end }}
{{- if and (has "*" $access.groups) (gt (len $access.groups) 1) }}
{{- fail "clusters.peerAccess.groups: * stands for every group; give it alone, or list the groups" }}
{{- end }}
{{- if not (or $access.serviceAccount $access.subjects) }}
{{- fail "clusters.peerAccess.subjects: it is required when clusters.peerAccess.serviceAccount is false" }}
{{- end }}
{{- if and $access.serviceAccount (eq (include "echelon.peerAccount" .) (include "echelon.account" .)) }}
{{- fail "serviceAccount.name: clusters.peerAccess gives that name to the other clusters' account; choose another" }}
{{- end }}
{{- range $access.subjects }}
{{- if ne (eq .kind "ServiceAccount") (hasKey . "namespace") }}
{{- fail (printf "clusters.peerAccess.subjects: %s %s: give a namespace for a ServiceAccount, and for no other kind" .kind .name) }}
{{- end }}
{{- end }}
{{- end }}
