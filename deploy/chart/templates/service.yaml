apiVersion: v1
kind: Service
{{ include "echelon.metadata" (dict "root" .) }}
spec:
  selector:
    {{- include "echelon.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 8001
      targetPort: http
    {{- if include "echelon.admits" . }}
    - name: webhooks
      port: {{ .Values.webhooks.port }}
      targetPort: webhooks
    {{- end }}
