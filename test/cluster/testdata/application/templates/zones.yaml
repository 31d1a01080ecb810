{{- $name := .Release.Name }}
{{- $etcd := eq .Values.system "etcd" }}
{{- $members := list }}
{{- range list "a" "b" "c" }}
{{- $pod := printf "%s-zone-%s-0" $name . }}
{{- $members = append $members (printf "%s=http://%s.%s:2380" $pod $pod $name) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {rollout-group: {{ $name }}}
  ports:
    - {name: http, port: {{ ternary 2379 8080 $etcd }}}
{{- range $zone := list "a" "b" "c" }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-zone-{{ $zone }}
  labels:
    rollout-group: {{ $name }}
    {{- if not $etcd }}
    grafana.com/prepare-downscale: "true"
    {{- end }}
    {{- range $key, $value := $.Values.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
  annotations:
    rollout-max-unavailable: "2"
    {{- if not $etcd }}
    grafana.com/prepare-downscale-http-path: prepare-shutdown
    grafana.com/prepare-downscale-http-port: "8080"
    {{- end }}
    {{- if $.Values.mirror }}
    grafana.com/rollout-mirror-replicas-from-resource-api-version: rollout-operator.grafana.com/v1
    grafana.com/rollout-mirror-replicas-from-resource-kind: ReplicaTemplate
    grafana.com/rollout-mirror-replicas-from-resource-name: {{ $name }}
    {{- end }}
    {{- range $key, $value := $.Values.annotations }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- with $.Values.replicas }}
  replicas: {{ . }}
  {{- end }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  minReadySeconds: {{ $.Values.minReadySeconds }}
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {name: {{ $name }}-zone-{{ $zone }}}
  template:
    metadata:
      labels: {name: {{ $name }}-zone-{{ $zone }}, rollout-group: {{ $name }}}
      annotations: {version: {{ quote $.Values.version }}}
    spec:
      nodeSelector: {topology.kubernetes.io/zone: zone-{{ $zone }}}
      # A zone has one node, so a directory on it serves as a pod's volume.
      volumes:
        - name: data
          hostPath: {path: /var/lib/application/{{ $.Release.Namespace }}, type: DirectoryOrCreate}
      containers:
        - name: {{ $.Values.system }}
          image: localhost/application:{{ $.Values.tag | default "1" }}
          {{- with $.Values.memory }}
          resources:
            limits: {memory: {{ . }}}
          {{- end }}
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ARCHIVE, value: "http://{{ $name }}-client:8080/archive"}
          volumeMounts:
            - {name: data, mountPath: /data, subPathExpr: $(POD)}
          command:
            {{- if $etcd }}
            - /etcd
            - --name=$(POD)
            - --data-dir=/data/etcd
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --advertise-client-urls=http://$(POD).{{ $name }}:2379
            - --initial-advertise-peer-urls=http://$(POD).{{ $name }}:2380
            - --initial-cluster={{ join "," $members }}
            {{- else }}
            - /app
            - store
            {{- end }}
            {{- if $.Values.broken }}
            - --no-such-flag
            {{- end }}
          readinessProbe:
            httpGet: {path: {{ ternary "/health" "/ready" $etcd }}, port: {{ ternary 2379 8080 $etcd }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
{{- end }}
---
apiVersion: rollout-operator.grafana.com/v1
kind: ZoneAwarePodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 2
  selector:
    matchLabels: {rollout-group: {{ $name }}}
