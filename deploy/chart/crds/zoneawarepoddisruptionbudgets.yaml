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
