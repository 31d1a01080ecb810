{{- if include "echelon.admits" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "echelon.webhooks.metadata" . }}
webhooks:
  {{- with $hook := .Values.webhooks.noDownscale }}{{ if .enabled }}
  {{- include "echelon.webhook" (dict "root" $ "hook" . "name" "no-downscale" "effects" "None") | nindent 2 }}
    {{- include "echelon.rules.statefulSets" $ | nindent 4 }}
    matchConditions:
      {{- include "echelon.condition.mayRemovePods" $ | nindent 6 }}
  {{- range include "echelon.workloads" $ | fromJsonArray }}
  {{- include "echelon.webhook" (dict "root" $ "hook" $hook "name" (print "no-downscale-workload." .name) "route" "no-downscale" "effects" "None") | nindent 2 }}
    {{- include "echelon.match.workload" (dict "root" $ "kind" . "is" "<") | nindent 4 }}
  {{- end }}
  {{- range .extraResources }}
  {{- $name := list "no-downscale" .resource .apiGroup | compact | join "." }}
  {{- include "echelon.webhook" (dict "root" $ "hook" $hook "name" $name "route" "no-downscale" "effects" "None") | nindent 2 }}
    rules:
      - operations: [UPDATE]
        apiGroups: [{{ quote .apiGroup }}]
        apiVersions: ["*"]
        resources: [{{ quote .resource }}, "{{ .resource }}/scale"]
        scope: Namespaced
    matchConditions:
      {{- include "echelon.condition.decrease" (.replicasPath | default ".spec.replicas") | nindent 6 }}
      {{- if and (eq .apiGroup "apps") (has .resource (list "deployments" "replicasets")) }}
      {{- include "echelon.condition.notOwn" (dict "root" $ "resource" .resource) | nindent 6 }}
      {{- end }}
  {{- end }}
  {{- end }}{{ end }}

  {{- with .Values.webhooks.podEviction }}{{ if .enabled }}
  {{- include "echelon.webhook" (dict "root" $ "hook" . "name" "pod-eviction" "effects" "NoneOnDryRun") | nindent 2 }}
    rules:
      - operations: [CREATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/eviction]
        scope: Namespaced
    matchConditions:
      {{- /* An Eviction carries nothing of its pod but the name, and a pod of another kind may have any name. */}}
      {{- if not (include "echelon.workloads" $ | fromJsonArray) }}
      - name: named-like-a-statefulset-pod
        expression: request.name.matches("-[0-9]+$")
      {{- end }}
      {{- include "echelon.condition.notOwn" (dict "root" $ "resource" "pods") | nindent 6 }}
  {{- end }}{{ end }}

  {{- with .Values.webhooks.guardDeletes }}{{ if .enabled }}
  {{- include "echelon.webhook" (dict "root" $ "hook" . "name" "guard-deletes" "effects" "NoneOnDryRun") | nindent 2 }}
    rules:
      - operations: [DELETE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        scope: Namespaced
    matchConditions:
      {{- if not (include "echelon.workloads" $ | fromJsonArray) }}
      - name: owned-by-a-statefulset
        expression: oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion == "apps/v1" && o.kind == "StatefulSet")
      {{- end }}
      - name: not-terminating
        expression: "!has(oldObject.metadata.deletionTimestamp)"
      - name: not-by-the-control-plane
        expression: >-
          !(request.userInfo.username in ["system:kube-controller-manager", "system:kube-scheduler", "system:apiserver"]) &&
          !request.userInfo.username.startsWith("system:serviceaccount:kube-system:")
      - name: not-by-a-node
        expression: >-
          !has(request.userInfo.groups) || !("system:nodes" in request.userInfo.groups)
      {{- include "echelon.condition.notByOperator" $ | nindent 6 }}
  {{- end }}{{ end }}

  {{- with .Values.webhooks.zpdbValidation }}{{ if .enabled }}
  {{- include "echelon.webhook" (dict "root" $ "hook" . "name" "zpdb-validation" "effects" "None") | nindent 2 }}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [rollout-operator.grafana.com]
        apiVersions: [v1]
        resources: [zoneawarepoddisruptionbudgets]
        scope: Namespaced
    matchConditions:
      - name: spec-changes
        expression: oldObject == null || object.?spec != oldObject.?spec
  {{- end }}{{ end }}

  {{- if include "echelon.validatesRolloutGroups" . }}
  {{- $hook := dict "failurePolicy" (dig "rolloutGroupValidation" "failurePolicy" "Fail" .Values.webhooks) }}
  {{- include "echelon.webhook" (dict "root" $ "hook" $hook "name" "rollout-group" "effects" "NoneOnDryRun") | nindent 2 }}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [echelon.dev]
        apiVersions: [v1]
        resources: [rolloutgroups]
        scope: Namespaced
    matchConditions:
      {{- /* An update with the same spec approves it again. Only the removal of finalizers must not need the operator. */}}
      - name: not-being-deleted-or-spec-changes
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp) || object.?spec != oldObject.?spec
  {{- end }}

  {{- with .Values.webhooks.noDelete }}{{ if .enabled }}
  {{- include "echelon.webhook" (dict "root" $ "hook" . "name" "no-delete" "effects" "None") | nindent 2 }}
    {{- /* A mistyped value goes to the operator too, which can say so. */}}
    objectSelector:
      matchExpressions:
        - {key: echelon.dev/no-delete, operator: Exists}
        - {key: echelon.dev/no-delete, operator: NotIn, values: ["false"]}
    rules:
      {{- range .resources }}
      - {operations: [DELETE], apiGroups: [{{ quote .apiGroup }}], apiVersions: ["*"], resources: [{{ quote .resource }}]}
      {{- end }}
  {{- end }}{{ end }}
{{- end }}
