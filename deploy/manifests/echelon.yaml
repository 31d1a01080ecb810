# Generated from deploy/chart by `make manifests`. Do not edit.
---
# Source: echelon/crds/replicatemplates.yaml
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicatemplates.rollout-operator.grafana.com
spec:
  group: rollout-operator.grafana.com
  scope: Namespaced
  names:
    kind: ReplicaTemplate
    singular: replicatemplate
    plural: replicatemplates
    categories: [all]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .spec.labelSelector
      additionalPrinterColumns:
        - {name: StatusReplicas, type: string, jsonPath: .status.replicas, description: The count that the StatefulSets have.}
        - {name: SpecReplicas, type: string, jsonPath: .spec.replicas, description: The count that is asked for.}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A replica count for an autoscaler to move and for StatefulSets to mirror. It runs no pods.
          type: object
          properties:
            spec:
              type: object
              default: {}
              properties:
                replicas:
                  description: The count that the mirroring StatefulSets should have.
                  type: integer
                  minimum: 0
                  default: 1
                labelSelector:
                  description: Selects the pods of one zone, as in "name=ingester-zone-a". An HPA does nothing without it.
                  type: string
            status:
              type: object
              properties:
                replicas:
                  description: The count that the mirroring StatefulSets have. The operator writes it.
                  type: integer

---
# Source: echelon/crds/zoneawarepoddisruptionbudgets.yaml
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zoneawarepoddisruptionbudgets.rollout-operator.grafana.com
spec:
  group: rollout-operator.grafana.com
  scope: Namespaced
  names:
    kind: ZoneAwarePodDisruptionBudget
    singular: zoneawarepoddisruptionbudget
    plural: zoneawarepoddisruptionbudgets
    shortNames: [zpdb]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Max-Unavailable, type: integer, jsonPath: .spec.maxUnavailable}
        - {name: Percentage, type: integer, jsonPath: .spec.maxUnavailablePercentage}
        - {name: Partitions, type: string, jsonPath: .spec.podNamePartitionRegex}
        - {name: Delay, type: string, jsonPath: .spec.crossZoneEvictionDelay}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Limits evictions and restarts to one zone at a time, or to one copy of each partition.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [selector]
              x-kubernetes-validations:
                - rule: "!(has(self.maxUnavailable) && has(self.maxUnavailablePercentage))"
                  message: spec.maxUnavailable and spec.maxUnavailablePercentage are both set; keep one
              properties:
                selector:
                  description: Selects the pods, and their StatefulSets, each by its own labels.
                  type: object
                  required: [matchLabels]
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                maxUnavailable:
                  description: Pods that may be down at once in a zone, or in a partition. 1 if no limit is given; 0 refuses every eviction.
                  type: integer
                  minimum: 0
                maxUnavailablePercentage:
                  description: The same as a share of the zone, rounded down but at least one pod. Not for partitions.
                  type: integer
                  minimum: 0
                  maximum: 100
                podNamePartitionRegex:
                  description: An RE2 expression over the whole pod name whose capture group is the partition. Setting it turns partition mode on.
                  type: string
                  maxLength: 1024
                podNameRegexGroup:
                  description: Which capture group is the partition, counted from 1. Needed when there are several.
                  type: integer
                  minimum: 1
                crossZoneEvictionDelay:
                  description: How long a partition's pod must have been Ready before another copy may go, such as 20m.
                  type: string

---
# Source: echelon/templates/poddisruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "echelon"
  namespace: "echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: echelon
      app.kubernetes.io/instance: "echelon"

---
# Source: echelon/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "echelon"
  namespace: "echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0

---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "echelon.echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: ["echelon.echelon"]
    verbs: [patch]
---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "echelon.echelon.served"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [statefulsets/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [rollout-operator.grafana.com]
    resources: [zoneawarepoddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: ["rollout-operator.grafana.com"]
    resources: ["replicatemplates"]
    verbs: [list, watch]
  - apiGroups: ["rollout-operator.grafana.com"]
    resources: ["replicatemplates/scale"]
    verbs: [get]
  - apiGroups: ["rollout-operator.grafana.com"]
    resources: ["replicatemplates/status"]
    verbs: [patch]
---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "echelon.echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "echelon.echelon"
subjects:
  - kind: ServiceAccount
    name: "echelon"
    namespace: "echelon"
---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "echelon.echelon.served"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "echelon.echelon.served"
subjects:
  - kind: ServiceAccount
    name: "echelon"
    namespace: "echelon"

---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "echelon.echelon"
  namespace: "echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [echelon]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["echelon-certificate"]
    verbs: [get, update]
---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "echelon.echelon.nodes"
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "echelon.echelon"
  namespace: "echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "echelon.echelon"
subjects:
  - kind: ServiceAccount
    name: "echelon"
    namespace: "echelon"
---
# Source: echelon/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "echelon.echelon.nodes"
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "echelon.echelon.nodes"
subjects:
  - kind: ServiceAccount
    name: "echelon"
    namespace: "echelon"
---
# Source: echelon/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: "echelon"
  namespace: "echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    app.kubernetes.io/name: echelon
    app.kubernetes.io/instance: "echelon"
  ports:
    - name: http
      port: 8001
      targetPort: http
    - name: webhooks
      port: 443
      targetPort: webhooks

---
# Source: echelon/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "echelon"
  namespace: "echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: echelon
      app.kubernetes.io/instance: "echelon"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: echelon
        app.kubernetes.io/instance: "echelon"
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: "echelon"
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: echelon
          image: "echelon:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - -kubernetes.namespace=*
            - -kubernetes.home-namespace=echelon
            - -kubernetes.cluster-domain=cluster.local.
            - -log.level=info
            - -log.format=logfmt
            - -leader-elect
            - -server-tls.enabled
            - -server-tls.request-timeout=10s
            - -server-tls.self-signed-cert.secret-name=echelon-certificate
            - -server-tls.self-signed-cert.dns-name=echelon.echelon.svc
            - -server-tls.self-signed-cert.org=Echelon
          ports:
            - name: http
              containerPort: 8001
            - name: webhooks
              containerPort: 8443
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 5
          livenessProbe:
            tcpSocket:
              port: http
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 128Mi
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: echelon
              app.kubernetes.io/instance: "echelon"

---
# Source: echelon/templates/webhooks-mutating.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: "echelon.echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
    grafana.com/inject-rollout-operator-ca: "true"
    grafana.com/namespace: echelon
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: prepare-downscale.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/prepare-downscale
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [UPDATE]
        apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets, statefulsets/scale]
        scope: Namespaced
    matchConditions:
      - name: replicas-decrease-or-start-changes
        expression: >-
          object.?spec.?replicas.orValue(0) < oldObject.?spec.?replicas.orValue(0) ||
          object.?spec.?ordinals.?start.orValue(0) != oldObject.?spec.?ordinals.?start.orValue(0)
  - name: replicas-owner.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/prepare-downscale
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [UPDATE]
        apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets, statefulsets/scale]
        scope: Namespaced
    matchConditions:
      - name: replicas-increase
        expression: object.?spec.?replicas.orValue(0) > oldObject.?spec.?replicas.orValue(0)
      - name: start-stays
        expression: object.?spec.?ordinals.?start.orValue(0) == oldObject.?spec.?ordinals.?start.orValue(0)
      - name: may-mirror-or-follow
        expression: >-
          request.kind.group == "autoscaling" || object.metadata.?annotations.orValue({}).exists(key,
          key in ["grafana.com/rollout-mirror-replicas-from-resource-name", "grafana.com/rollout-downscale-leader", "grafana.com/rollout-force-replicas"])
      - name: not-by-the-operator
        expression: request.userInfo.username != "system:serviceaccount:echelon:echelon"
  - name: create-over-pods.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/prepare-downscale
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [CREATE]
        apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets]
        scope: Namespaced
    matchConditions:
      - name: scaled-or-guarded
        expression: >-
          ["grafana.com/rollout-mirror-replicas-from-resource-name",
          "grafana.com/rollout-mirror-replicas-from-resource-kind",
          "grafana.com/rollout-mirror-replicas-from-resource-api-version",
          "grafana.com/rollout-downscale-leader",
          "grafana.com/rollout-force-replicas",
          "grafana.com/rollout-delayed-downscale",
          "grafana.com/rollout-prepare-delayed-downscale-url",
          "grafana.com/prepare-downscale",
          "grafana.com/no-downscale",
          "echelon.dev/decommission-url"].exists(key,
          key in object.metadata.?labels.orValue({}) || key in object.metadata.?annotations.orValue({}))

---
# Source: echelon/templates/webhooks-validating.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: "echelon.echelon"
  labels:
    app.kubernetes.io/instance: echelon
    app.kubernetes.io/name: echelon
    app.kubernetes.io/version: 0.1.0
    grafana.com/inject-rollout-operator-ca: "true"
    grafana.com/namespace: echelon
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: no-downscale.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/no-downscale
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [UPDATE]
        apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets, statefulsets/scale]
        scope: Namespaced
    matchConditions:
      - name: replicas-decrease-or-start-changes
        expression: >-
          object.?spec.?replicas.orValue(0) < oldObject.?spec.?replicas.orValue(0) ||
          object.?spec.?ordinals.?start.orValue(0) != oldObject.?spec.?ordinals.?start.orValue(0)
  - name: pod-eviction.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/pod-eviction
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [CREATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/eviction]
        scope: Namespaced
    matchConditions:
      - name: named-like-a-statefulset-pod
        expression: request.name.matches("-[0-9]+$")
      - name: not-the-operator
        expression: >-
          !(request.namespace == "echelon" &&
          request.name.matches("^echelon-[bcdfghjklmnpqrstvwxz2456789]+-[bcdfghjklmnpqrstvwxz2456789]{5}$"))
  - name: guard-deletes.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/guard-deletes
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [DELETE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        scope: Namespaced
    matchConditions:
      - name: owned-by-a-statefulset
        expression: oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion == "apps/v1" && o.kind == "StatefulSet")
      - name: not-terminating
        expression: "!has(oldObject.metadata.deletionTimestamp)"
      - name: not-by-the-control-plane
        expression: >-
          !(request.userInfo.username in ["system:kube-controller-manager", "system:kube-scheduler", "system:apiserver"]) &&
          !request.userInfo.username.startsWith("system:serviceaccount:kube-system:")
      - name: not-by-a-node
        expression: >-
          !has(request.userInfo.groups) || !("system:nodes" in request.userInfo.groups)
      - name: not-by-the-operator
        expression: request.userInfo.username != "system:serviceaccount:echelon:echelon"
  - name: zpdb-validation.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/zpdb-validation
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [rollout-operator.grafana.com]
        apiVersions: [v1]
        resources: [zoneawarepoddisruptionbudgets]
        scope: Namespaced
    matchConditions:
      - name: spec-changes
        expression: oldObject == null || object.?spec != oldObject.?spec
  - name: no-delete.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/no-delete
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    objectSelector:
      matchExpressions:
        - {key: echelon.dev/no-delete, operator: Exists}
        - {key: echelon.dev/no-delete, operator: NotIn, values: ["false"]}
    rules:
      - {operations: [DELETE], apiGroups: ["apps"], apiVersions: ["*"], resources: ["statefulsets"]}
      - {operations: [DELETE], apiGroups: [""], apiVersions: ["*"], resources: ["persistentvolumeclaims"]}
      - {operations: [DELETE], apiGroups: [""], apiVersions: ["*"], resources: ["services"]}
      - {operations: [DELETE], apiGroups: [""], apiVersions: ["*"], resources: ["configmaps"]}
      - {operations: [DELETE], apiGroups: [""], apiVersions: ["*"], resources: ["secrets"]}
      - {operations: [DELETE], apiGroups: [""], apiVersions: ["*"], resources: ["namespaces"]}
      - {operations: [DELETE], apiGroups: ["rollout-operator.grafana.com"], apiVersions: ["*"], resources: ["replicatemplates"]}
      - {operations: [DELETE], apiGroups: ["rollout-operator.grafana.com"], apiVersions: ["*"], resources: ["zoneawarepoddisruptionbudgets"]}
