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
