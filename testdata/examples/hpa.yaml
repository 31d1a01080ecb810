# Moves the ReplicaTemplate of zones.yaml: one pod per zone for every 100 series.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ingester
spec:
  scaleTargetRef:
    apiVersion: rollout-operator.grafana.com/v1
    kind: ReplicaTemplate
    name: ingester
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: External
      external:
        metric:
          name: series
        target:
          type: AverageValue
          averageValue: "100"
  behavior:
    scaleDown:
      # The StatefulSets' own delay can be called off, so it does this job better.
      stabilizationWindowSeconds: 0
