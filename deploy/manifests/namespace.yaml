apiVersion: v1
kind: Namespace
metadata:
  name: echelon
  labels:
    pod-security.kubernetes.io/enforce: restricted
