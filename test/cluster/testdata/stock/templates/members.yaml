{{- $name := .Release.Name }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: {{ $name }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {app.kubernetes.io/name: {{ $name }}}
spec:
  replicas: 3
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: ""
        resources: {requests: {storage: 1Gi}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}}
      annotations: {version: {{ quote .Values.version }}}
    spec:
      # etcd would take the variables of its own Services for settings.
      enableServiceLinks: false
      containers:
        - name: {{ $name }}
          {{- include $name . | nindent 10 }}
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          volumeMounts:
            - {name: data, mountPath: /data}
          # This passes before a member has joined, so only the recipe's checks can tell that it has.
          readinessProbe:
            tcpSocket: {port: {{ include "port" . }}}
            periodSeconds: 1
{{- range $ordinal, $zone := list "a" "b" "c" }}
---
# A volume ties each member to the node of one zone.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $.Release.Namespace }}-{{ $ordinal }}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  claimRef: {namespace: {{ $.Release.Namespace }}, name: data-{{ $name }}-{{ $ordinal }}}
  hostPath: {path: /var/lib/application/{{ $.Release.Namespace }}, type: DirectoryOrCreate}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: topology.kubernetes.io/zone, operator: In, values: [zone-{{ $zone }}]}
{{- end }}
