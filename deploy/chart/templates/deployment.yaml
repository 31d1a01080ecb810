{{- $admits := include "echelon.admits" . }}
{{- $mountsCertificate := and $admits .Values.certManager.enabled }}
{{- $ca := .Values.prometheus.caConfigMap }}
{{- $secretItems := include "echelon.prometheus.items" . | trim }}
{{- /* After helm upgrade --reuse-values, clusters may be absent. */}}
{{- $clusters := .Values.clusters | default dict }}
apiVersion: apps/v1
kind: Deployment
{{ include "echelon.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "echelon.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "echelon.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "echelon.account" . | quote }}
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: echelon
          image: {{ include "echelon.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - -kubernetes.namespace={{ include "echelon.namespaces" . }}
            - -kubernetes.home-namespace={{ .Release.Namespace }}
            - -kubernetes.cluster-domain={{ .Values.clusterDomain }}
            - -log.level={{ .Values.log.level }}
            - -log.format={{ .Values.log.format }}
            - {{ if .Values.dryRun }}-dry-run{{ else }}-leader-elect{{ end }}
            {{- $ledgerLabels := list }}
            {{- range $key, $value := (.Values.ledger | default dict).labels }}
            {{- $ledgerLabels = append $ledgerLabels (printf "%s=%s" $key $value) }}
            {{- end }}
            {{- with $ledgerLabels }}
            - {{ printf "-ledger.labels=%s" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.workloads }}
            - -workloads={{ join "," . }}
            {{- end }}
            {{- with $clusters.name }}
            - -cluster.name={{ . }}
            {{- end }}
            {{- if $clusters.peersSecret }}
            - -cluster.peers=/etc/echelon/peers/kubeconfig
            {{- end }}
            {{- with include "echelon.prometheus.args" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
            {{- if $admits }}
            - -server-tls.enabled
            - -server-tls.request-timeout={{ .Values.webhooks.timeoutSeconds }}s
            {{- if $mountsCertificate }}
            - -server-tls.self-signed-cert.enabled=false
            - -webhooks.update-ca-bundle=false
            - -server-tls.cert-file=/etc/echelon/tls/tls.crt
            - -server-tls.key-file=/etc/echelon/tls/tls.key
            {{- else }}
            - -server-tls.self-signed-cert.secret-name={{ include "echelon.secret" . }}
            - -server-tls.self-signed-cert.dns-name={{ include "echelon.host" . }}
            - -server-tls.self-signed-cert.org=Echelon
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or $ca .Values.extraEnv }}
          env:
            {{- if $ca }}
            - name: SSL_CERT_DIR
              value: /etc/echelon/ca
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8001
            {{- if $admits }}
            - name: webhooks
              containerPort: 8443
            {{- end }}
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 5
          livenessProbe:
            {{- /* Not /ready, which fails for as long as the API server is away at the start. */}}
            tcpSocket:
              port: http
            failureThreshold: 6
          {{- if $admits }}
          lifecycle:
            {{- /* Reviews keep arriving until the Service has dropped the pod. */}}
            preStop:
              sleep:
                seconds: 5
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if or $mountsCertificate $ca $secretItems $clusters.peersSecret .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $mountsCertificate }}
            - name: tls
              mountPath: /etc/echelon/tls
              readOnly: true
            {{- end }}
            {{- if $ca }}
            - name: ca
              mountPath: /etc/echelon/ca
              readOnly: true
            {{- end }}
            {{- if $secretItems }}
            - name: prometheus-secret
              mountPath: /etc/echelon/prometheus
              readOnly: true
            {{- end }}
            {{- if $clusters.peersSecret }}
            {{- /* With a subPath, the kubelet would not update the file. */}}
            - name: cluster-peers
              mountPath: /etc/echelon/peers
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $mountsCertificate $ca $secretItems $clusters.peersSecret .Values.extraVolumes }}
      volumes:
        {{- if $mountsCertificate }}
        - name: tls
          secret:
            secretName: {{ include "echelon.secret" . }}
        {{- end }}
        {{- if $ca }}
        - name: ca
          configMap:
            name: {{ quote $ca }}
        {{- end }}
        {{- if $secretItems }}
        - name: prometheus-secret
          secret:
            secretName: {{ quote .Values.prometheus.secret.name }}
            items:
              {{- nindent 14 $secretItems }}
        {{- end }}
        {{- with $clusters.peersSecret }}
        - name: cluster-peers
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          {{- /* After helm upgrade --reuse-values, spreadOverNodes may be absent. */}}
          whenUnsatisfiable: {{ eq (.Values.spreadOverNodes | default "required") "required" | ternary "DoNotSchedule" "ScheduleAnyway" }}
          {{- /* A cordoned or dead node is tainted. Counted as empty, it would keep the second replica Pending. */}}
          nodeTaintsPolicy: Honor
          {{- /* The pods that an upgrade is about to stop must not decide where the new ones go. */}}
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "echelon.selector" . | nindent 14 }}
        {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
