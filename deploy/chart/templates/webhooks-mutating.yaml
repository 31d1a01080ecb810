{{- if include "echelon.admits" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "echelon.webhooks.metadata" . }}
webhooks:
  {{- /* The API server would refuse every write that this entry gets, so failing closed costs nothing. */}}
  {{- if include "echelon.growsVolumes" . }}
  {{- include "echelon.webhook" (dict "root" $ "hook" (dict "failurePolicy" "Fail") "name" "grow-volumes" "effects" "None") | nindent 2 }}
    rules:
      - {operations: [UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [statefulsets], scope: Namespaced}
    matchConditions:
      - name: a-claim-template-has-another-size
        expression: >-
          object.spec.?volumeClaimTemplates.orValue([]).exists(next,
          oldObject.spec.?volumeClaimTemplates.orValue([]).exists(old,
          old.?metadata.?name.orValue("") == next.?metadata.?name.orValue("") &&
          quantity(old.?spec.?resources.?requests.?storage.orValue("0")) !=
          quantity(next.?spec.?resources.?requests.?storage.orValue("0"))))
  {{- end }}

  {{- /*
  This entry must come before prepare-downscale. Match conditions see the object as earlier entries have left it, so a
  decrease that prepare-downscale has put back to the old count would arrive here as a write that cancels it.
  */}}
  {{- with .Values.webhooks.replicasOwner }}{{ if .enabled }}
  {{- include "echelon.webhook" (dict "root" $ "hook" . "name" "replicas-owner" "route" "prepare-downscale" "effects" "NoneOnDryRun") | nindent 2 }}
    {{- include "echelon.rules.statefulSets" $ | nindent 4 }}
    matchConditions:
      {{- /* A RolloutGroup may select any StatefulSet. A write of the present count to /scale cancels a recorded one. */}}
      - name: replicas-increase-or-scale-stays
        expression: >-
          request.kind.group == "autoscaling" ?
          {{ include "echelon.compare" (dict "path" ".spec.replicas" "is" ">=") }} :
          {{ include "echelon.compare" (dict "path" ".spec.replicas" "is" ">") }}
      {{- /* A new start may remove pods. That is for the entry below, which waits for their preparation. */}}
      - name: start-stays
        expression: {{ include "echelon.compare" (dict "path" ".spec.ordinals.start" "is" "==") }}
      {{- include "echelon.condition.notByOperator" $ | nindent 6 }}
  {{- range include "echelon.workloads" $ | fromJsonArray }}
  {{- include "echelon.webhook" (dict "root" $ "hook" $.Values.webhooks.replicasOwner "name" (print "replicas-owner." .name) "route" "prepare-downscale" "effects" "NoneOnDryRun") | nindent 2 }}
    {{- include "echelon.match.workload" (dict "root" $ "kind" . "is" ">") | nindent 4 }}
      {{- include "echelon.condition.notByOperator" $ | nindent 6 }}
  {{- end }}
  {{- end }}{{ end }}

  {{- with .Values.webhooks.prepareDownscale }}{{ if .enabled }}
  {{- include "echelon.webhook" (dict "root" $ "hook" . "name" "prepare-downscale" "effects" "NoneOnDryRun") | nindent 2 }}
    {{- include "echelon.rules.statefulSets" $ | nindent 4 }}
    matchConditions:
      {{- include "echelon.condition.mayRemovePods" $ | nindent 6 }}
  {{- range include "echelon.workloads" $ | fromJsonArray }}
  {{- include "echelon.webhook" (dict "root" $ "hook" $.Values.webhooks.prepareDownscale "name" (print "prepare-downscale." .name) "route" "prepare-downscale" "effects" "NoneOnDryRun") | nindent 2 }}
    {{- include "echelon.match.workload" (dict "root" $ "kind" . "is" "<") | nindent 4 }}
  {{- end }}
  {{- end }}{{ end }}

  {{- /* After helm upgrade --reuse-values, these keys may be absent. So their defaults are repeated here. */}}
  {{- if dig "createOverPods" "enabled" true .Values.webhooks }}
  {{- $hook := dict "failurePolicy" (dig "createOverPods" "failurePolicy" "Fail" .Values.webhooks) }}
  {{- include "echelon.webhook" (dict "root" $ "hook" $hook "name" "create-over-pods" "route" "prepare-downscale" "effects" "None") | nindent 2 }}
    {{- include "echelon.rules.statefulSetCreation" $ | nindent 4 }}
    matchConditions:
      {{- include "echelon.condition.scaledOrGuarded" true | nindent 6 }}

  {{- /* A RolloutGroup may select any other StatefulSet. Most have nothing to do with Echelon, so this fails open. */}}
  {{- $hook = dict "timeoutSeconds" (dig "createOverPods" "unlabelledTimeoutSeconds" 2 .Values.webhooks) }}
  {{- include "echelon.webhook" (dict "root" $ "hook" $hook "name" "create-unlabelled" "route" "prepare-downscale" "effects" "None") | nindent 2 }}
    {{- include "echelon.rules.statefulSetCreation" $ | nindent 4 }}
    matchConditions:
      {{- include "echelon.condition.scaledOrGuarded" false | nindent 6 }}
  {{- end }}
{{- end }}
