{{- if and (include "echelon.admits" .) .Values.certManager.enabled }}
{{- $name := include "echelon.name" . }}
{{- if not .Values.certManager.issuerRef }}
{{- /* With a CA of its own, a renewal of the serving certificate leaves the webhooks' bundle as it is. */}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "echelon.metadata" (dict "root" . "name" (print $name "-root")) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "echelon.metadata" (dict "root" . "name" (print $name "-ca")) }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey:
    rotationPolicy: Never
  issuerRef:
    name: {{ $name }}-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "echelon.metadata" (dict "root" . "name" (print $name "-ca")) }}
spec:
  ca:
    secretName: {{ $name }}-ca
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "echelon.metadata" (dict "root" .) }}
spec:
  secretName: {{ include "echelon.secret" . }}
  dnsNames: [{{ include "echelon.host" . }}]
  issuerRef:
    {{- .Values.certManager.issuerRef | default (dict "name" (print $name "-ca")) | toYaml | nindent 4 }}
{{- end }}
