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
