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
# Source: echelon/crds/rolloutgroups.yaml
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rolloutgroups.echelon.dev
spec:
  group: echelon.dev
  scope: Namespaced
  names:
    kind: RolloutGroup
    singular: rolloutgroup
    plural: rolloutgroups
    shortNames: [rg]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Replicas, type: integer, jsonPath: .status.replicas}
        - {name: Ready, type: integer, jsonPath: .status.ready}
        - {name: Updated, type: integer, jsonPath: .status.updated}
        - {name: Quorum, type: boolean, jsonPath: .spec.quorum, priority: 1}
        - {name: Topology, type: string, jsonPath: .spec.topologyKey, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        # The schema has only types, required fields and sizes. Echelon's webhook validates the values.
        openAPIV3Schema:
          description: >-
            Describes a group of StatefulSets whose pods Echelon restarts, evicts and scales within one budget, and
            reports the group's state. Its name is the group's name. With the label echelon.dev/guard-deletes: "true",
            the budget also applies to direct deletes of pods.
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            spec:
              description: Which StatefulSets belong to the group, and when one of their pods may go down.
              type: object
              properties:
                selector:
                  description: >-
                    Selects StatefulSets in this namespace by their own labels, and must not be empty. StatefulSets
                    whose label rollout-group has this object's name belong to the group with or without a selector.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      description: Labels that a StatefulSet must have, with these values.
                      type: object
                      maxProperties: 32
                      additionalProperties: {type: string, maxLength: 63}
                    matchExpressions:
                      description: Requirements that a StatefulSet's labels must all meet.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            description: The label's key.
                            type: string
                            maxLength: 317
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                            maxLength: 16
                          values:
                            description: The values for In and NotIn.
                            type: array
                            maxItems: 64
                            items: {type: string, maxLength: 63}
                defaults:
                  description: >-
                    Echelon's settings for every StatefulSet of the group, as if each carried them. A StatefulSet's own
                    label or annotation wins.
                  type: object
                  properties:
                    labels:
                      description: Settings that are labels, such as grafana.com/no-downscale.
                      type: object
                      maxProperties: 64
                      additionalProperties: {type: string, maxLength: 63}
                    annotations:
                      description: Settings that are annotations, such as echelon.dev/zone-soak.
                      type: object
                      maxProperties: 64
                      additionalProperties: {type: string, maxLength: 4096}
                topologyKey:
                  description: >-
                    A label of nodes, such as topology.kubernetes.io/zone. A pod's zone is then the value of this label
                    on its node, and pods of only one zone are down at a time. A pod that is down and whose zone is
                    unknown blocks every zone.
                  type: string
                  maxLength: 317
                quorum:
                  description: >-
                    If true, more than half of the group's pods stay up, and the group grows and shrinks by one pod at
                    a time. Without a topologyKey, one pod goes down at a time.
                  type: boolean
                checks:
                  description: Questions that Echelon asks the application. Each has exactly one of http, exec and query.
                  type: object
                  properties:
                    safeToStop:
                      description: Must pass before a pod that is up is restarted, evicted or deleted under the guard.
                      type: object
                      properties: &check
                        http:
                          description: >-
                            Sends a request to the pod's IP. Echelon uses no proxy, follows no redirect and reads at
                            most 1 MiB. The author of the spec needs the permission for this method on pods/proxy.
                          type: object
                          required: [port]
                          properties:
                            port:
                              description: The number of a port, or the name of a container's port.
                              x-kubernetes-int-or-string: true
                              maxLength: 63
                            path:
                              description: The path of the request, such as /health.
                              type: string
                              maxLength: 2048
                            method:
                              description: The method of the request. The default is GET.
                              type: string
                              maxLength: 16
                            scheme:
                              description: HTTP or HTTPS, in any case. The default is HTTP.
                              type: string
                              maxLength: 16
                            headers:
                              description: Headers of the request. Credentials belong in the Secret of secretName.
                              type: object
                              maxProperties: 16
                              additionalProperties: {type: string, maxLength: 1024}
                            body:
                              description: The body of the request.
                              type: string
                              maxLength: 16384
                            secretName:
                              description: >-
                                A Secret in this namespace with any of the keys username, password, token, ca.crt,
                                tls.crt and tls.key. Both the author of the spec and Echelon need the permission to get
                                it. It is used only in a spec that Echelon's webhook has approved.
                              type: string
                              maxLength: 253
                        exec:
                          description: >-
                            Runs a command in the pod. Both the author of the spec and Echelon need the permission to
                            create pods/exec. It runs only in a spec that Echelon's webhook has approved.
                          type: object
                          required: [command]
                          properties:
                            container:
                              description: The name of the container to run the command in.
                              type: string
                              maxLength: 63
                            command:
                              description: The program and its arguments. No shell interprets them.
                              type: array
                              maxItems: 32
                              items: {type: string, maxLength: 4096}
                        query:
                          description: >-
                            A PromQL query for Echelon's Prometheus, in which $pod, $zone and $namespace are replaced
                            as quoted text.
                          type: string
                          maxLength: 4096
                        expect:
                          description: The answer that counts as yes.
                          type: object
                          properties:
                            status:
                              description: >-
                                An integer or a list of integers. For http they are status codes, by default 200 to 299.
                                For exec they are exit codes, by default 0.
                              x-kubernetes-preserve-unknown-fields: true
                              maxItems: 64
                            body:
                              description: An RE2 expression that must match in the reply's body or the command's output.
                              type: string
                              maxLength: 1024
                        from:
                          description: >-
                            Pod asks the pod itself, and is the default. Peers asks every other pod that is up. All of
                            them must say yes, and there must be one unless the group is a single pod.
                          type: string
                          maxLength: 16
                        timeout:
                          description: How long one call may take, from 1s to 30s. The default is 5s.
                          type: string
                          maxLength: 32
                    caughtUp:
                      description: Must pass before a pod that has returned counts as up, however it went down.
                      type: object
                      properties: *check
                    isLeader:
                      description: Passes for a pod that leads. Leaders restart last.
                      type: object
                      properties: *check
                    stepDown:
                      description: >-
                        Asks a leader to hand over before it is restarted or evicted. Echelon then waits until isLeader
                        says no. It is never called in a dry run or in shadow mode.
                      type: object
                      properties: *check
            status:
              description: The group's state, as Echelon last saw it.
              type: object
              # Without this, kstatus would read a new object that has no status as Current.
              default: {observedGeneration: -1}
              properties:
                observedGeneration:
                  description: The generation that this status describes, or -1 until Echelon has seen the object.
                  type: integer
                  format: int64
                state:
                  description: Settled, Scaling, Rolling, Growing, Paused, Degraded, Blocked or Stalled.
                  type: string
                replicas:
                  description: The number of pods that the group's StatefulSets ask for.
                  type: integer
                ready:
                  description: The number of pods that are ready.
                  type: integer
                updated:
                  description: The number of pods that run their StatefulSet's newest revision.
                  type: integer
                zones:
                  description: One entry for each StatefulSet of the group.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        description: The StatefulSet's name.
                        type: string
                      replicas:
                        description: The number of pods that it asks for.
                        type: integer
                      ready:
                        description: The number of its pods that are ready.
                        type: integer
                      updated:
                        description: The number of its pods that run its newest revision.
                        type: integer
                      revision:
                        description: Its newest revision.
                        type: string
                history:
                  description: The last ten operations, oldest first.
                  type: array
                  maxItems: 10
                  items:
                    type: object
                    properties:
                      summary:
                        description: What happened.
                        type: string
                      began:
                        description: When the operation began.
                        type: string
                        format: date-time
                      ended:
                        description: When the operation ended. It is absent while the operation goes on.
                        type: string
                        format: date-time
                      revisions:
                        description: The revisions that a rollout changed.
                        type: array
                        items:
                          type: object
                          properties:
                            zone:
                              description: The StatefulSet's name.
                              type: string
                            from:
                              description: The revision before the rollout.
                              type: string
                            to:
                              description: The revision that was rolled out.
                              type: string
                conditions:
                  description: >-
                    Ready is True if the state is Settled and no pod is outdated, and its message gives the cause
                    otherwise. Reconciling is True while Echelon works towards that. Stalled is True for a bad release
                    and for a mistake in the configuration.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type:
                        description: Ready, Reconciling or Stalled.
                        type: string
                      status:
                        description: True, False or Unknown.
                        type: string
                      reason:
                        description: The cause, as one word for programs.
                        type: string
                      message:
                        description: The cause, for people.
                        type: string
                      observedGeneration:
                        description: The generation that this condition describes.
                        type: integer
                        format: int64
                      lastTransitionTime:
                        description: When the condition's status last changed.
                        type: string
                        format: date-time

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
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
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
  - apiGroups: [echelon.dev]
    resources: [rolloutgroups]
    verbs: [get, list, watch]
  - apiGroups: [echelon.dev]
    resources: [rolloutgroups/status]
    verbs: [update]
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
    resourceNames: [echelon-approval-key]
    verbs: [get]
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
      - name: replicas-increase-or-scale-stays
        expression: >-
          request.kind.group == "autoscaling" ?
          object.?spec.?replicas.orValue(0) >= oldObject.?spec.?replicas.orValue(0) :
          object.?spec.?replicas.orValue(0) > oldObject.?spec.?replicas.orValue(0)
      - name: start-stays
        expression: object.?spec.?ordinals.?start.orValue(0) == oldObject.?spec.?ordinals.?start.orValue(0)
      - name: not-by-the-operator
        expression: request.userInfo.username != "system:serviceaccount:echelon:echelon"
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
  - name: create-unlabelled.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: None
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
      - operations: [CREATE]
        apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets]
        scope: Namespaced
    matchConditions:
      - name: neither-scaled-nor-guarded
        expression: >-
          !["grafana.com/rollout-mirror-replicas-from-resource-name",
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
  - name: rollout-group.echelon.echelon.echelon.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: "echelon"
        namespace: "echelon"
        port: 443
        path: /admission/rollout-group
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [echelon.dev]
        apiVersions: [v1]
        resources: [rolloutgroups]
        scope: Namespaced
    matchConditions:
      - name: not-being-deleted-or-spec-changes
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp) || object.?spec != oldObject.?spec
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
      - {operations: [DELETE], apiGroups: ["echelon.dev"], apiVersions: ["*"], resources: ["rolloutgroups"]}
