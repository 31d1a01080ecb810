{{- $name := .Release.Name }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-client
spec:
  selector: {client: {{ $name }}}
  ports:
    - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-client
spec:
  selector:
    matchLabels: {client: {{ $name }}}
  template:
    metadata:
      labels: {client: {{ $name }}}
    spec:
      # No test drains or stops this node.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
        - name: client
          image: localhost/application:1
          command: [/app, quorum-client, {{ $name }}]
          args:
            {{- range until 3 }}
            - {{ $name }}-{{ . }}.{{ $name }}:{{ include "port" $ }}
            {{- end }}
