# The same as hpa.yaml through KEDA, which makes the HPA itself. Use one of the two.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: ingester
spec:
  scaleTargetRef:
    apiVersion: rollout-operator.grafana.com/v1
    kind: ReplicaTemplate
    name: ingester
  # With 0 here, KEDA drops an idle target to zero in one step.
  minReplicaCount: 2
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: sum(app_series{zone="a"})
        threshold: "100"
        ignoreNullValues: "false"
