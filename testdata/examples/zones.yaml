# Three zones that mirror one ReplicaTemplate, delay their downscales and share a budget.
apiVersion: rollout-operator.grafana.com/v1
kind: ReplicaTemplate
metadata:
  name: ingester
spec:
  replicas: 2
  # An HPA needs a selector. Select one zone, because the count is per zone.
  labelSelector: name=ingester-zone-a
---
apiVersion: rollout-operator.grafana.com/v1
kind: ZoneAwarePodDisruptionBudget
metadata:
  name: ingester
spec:
  maxUnavailable: 2
  selector:
    matchLabels:
      rollout-group: ingester
---
apiVersion: v1
kind: Service
metadata:
  name: ingester
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    rollout-group: ingester
  ports:
    - name: http
      port: 8080
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingester-zone-a
  labels:
    rollout-group: ingester
    grafana.com/min-time-between-zones-downscale: 0s
  annotations:
    rollout-max-unavailable: "2"
    grafana.com/rollout-mirror-replicas-from-resource-api-version: rollout-operator.grafana.com/v1
    grafana.com/rollout-mirror-replicas-from-resource-kind: ReplicaTemplate
    grafana.com/rollout-mirror-replicas-from-resource-name: ingester
    grafana.com/rollout-delayed-downscale: 15s
    grafana.com/rollout-prepare-delayed-downscale-url: http://pod:8080/drain
spec:
  serviceName: ingester
  podManagementPolicy: Parallel
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      name: ingester-zone-a
  template:
    metadata:
      labels:
        name: ingester-zone-a
        rollout-group: ingester
    spec:
      containers:
        - name: app
          image: app:v1
          ports:
            - containerPort: 8080
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingester-zone-b
  labels:
    rollout-group: ingester
    grafana.com/min-time-between-zones-downscale: 0s
  annotations:
    rollout-max-unavailable: "2"
    grafana.com/rollout-mirror-replicas-from-resource-api-version: rollout-operator.grafana.com/v1
    grafana.com/rollout-mirror-replicas-from-resource-kind: ReplicaTemplate
    grafana.com/rollout-mirror-replicas-from-resource-name: ingester
    grafana.com/rollout-delayed-downscale: 15s
    grafana.com/rollout-prepare-delayed-downscale-url: http://pod:8080/drain
spec:
  serviceName: ingester
  podManagementPolicy: Parallel
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      name: ingester-zone-b
  template:
    metadata:
      labels:
        name: ingester-zone-b
        rollout-group: ingester
    spec:
      containers:
        - name: app
          image: app:v1
          ports:
            - containerPort: 8080
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingester-zone-c
  labels:
    rollout-group: ingester
    grafana.com/min-time-between-zones-downscale: 0s
  annotations:
    rollout-max-unavailable: "2"
    grafana.com/rollout-mirror-replicas-from-resource-api-version: rollout-operator.grafana.com/v1
    grafana.com/rollout-mirror-replicas-from-resource-kind: ReplicaTemplate
    grafana.com/rollout-mirror-replicas-from-resource-name: ingester
    grafana.com/rollout-delayed-downscale: 15s
    grafana.com/rollout-prepare-delayed-downscale-url: http://pod:8080/drain
spec:
  serviceName: ingester
  podManagementPolicy: Parallel
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      name: ingester-zone-c
  template:
    metadata:
      labels:
        name: ingester-zone-c
        rollout-group: ingester
    spec:
      containers:
        - name: app
          image: app:v1
          ports:
            - containerPort: 8080
