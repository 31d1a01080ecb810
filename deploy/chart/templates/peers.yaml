{{- with $access := include "echelon.peerAccess" . | fromJson }}
{{- $subjects := $access.subjects }}
{{- if $access.serviceAccount }}
{{- $account := include "echelon.peerAccount" $ }}
{{- $subjects = prepend $subjects (dict "kind" "ServiceAccount" "name" $account "namespace" $.Release.Namespace) }}
apiVersion: v1
kind: ServiceAccount
{{ include "echelon.metadata" (dict "root" $ "name" $account) }}
automountServiceAccountToken: false
{{- if $access.token }}
---
apiVersion: v1
kind: Secret
{{ include "echelon.metadata" (dict "root" $ "name" $account) }}
  annotations:
    kubernetes.io/service-account.name: {{ quote $account }}
type: kubernetes.io/service-account-token
{{- end }}
{{- end }}
{{- $name := print (include "echelon.globalName" $) ".peer" }}
{{- range include "echelon.namespaces" $ | splitList "," }}
{{- include "echelon.grant" (dict "root" $ "name" $name "namespace" (trimAll "*" .) "subjects" $subjects "rules" (include "echelon.rules.peer" $)) }}
{{- end }}
{{- if $access.references }}
{{- include "echelon.grant" (dict "root" $ "name" (print $name "-references") "namespace" "" "subjects" $subjects "rules" (include "echelon.rules.clusterScopedReferences" $)) }}
{{- end }}
{{- end }}
