# Namespaces to serve. Empty means the release's own, and ["*"] means all.
namespaces: []

# Shadow mode: decide and report only. Installs no webhooks, no TLS and no right to write.
dryRun: false

# Every replica answers webhooks; the elected one scales and rolls.
replicas: 2

fullnameOverride: ""

image:
  # Where you pushed the image that `make dist` builds.
  repository: echelon
  # Defaults to the chart's appVersion.
  tag: ""
  # Appends -fips to the tag.
  fips: false
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

log:
  level: info
  format: logfmt

clusterDomain: cluster.local.

ledger:
  # Labels for the ConfigMaps that hold the groups' state, where a policy wants some. For example, team: storage
  labels: {}

prometheus:
  # The server that answers echelon.dev/health-query.
  url: ""
  # A ConfigMap of PEM certificates, trusted besides the image's public roots. It is read only at the start.
  caConfigMap: ""
  # Headers that are no secret, since they show in the pod's arguments. For example, X-Scope-OrgID: tenant
  headers: {}
  # A Secret in the release's namespace. A change to it takes effect without a restart.
  secret:
    name: ""
    # The key that holds a bearer token.
    tokenKey: ""
    # The key that holds the server's CA, which is trusted in place of the public roots.
    caKey: ""
    # The key that holds each header's value. For example, X-Api-Key: api-key
    headerKeys: {}

# Kinds besides ReplicaTemplate that StatefulSets may mirror. For example:
#   - apiGroup: example.com
#     resource: pools
#     writeBack: true          # false withholds the right to write its status
#     statusSubresource: true  # false if its CRD has no /status
#     clusterScoped: false
references: []

# Kinds besides StatefulSet whose objects can be zones, each as RESOURCE.GROUP. For example: [deployments.apps]
workloads: []

# Grants what the annotation echelon.dev/update-in-place needs: to read ControllerRevisions, and to resize pods.
updateInPlace: false

# What the checks of RolloutGroups may use, in each namespace that is served.
rolloutGroups:
  # Lets the operator run commands in any pod, which checks with exec need.
  exec: false
  # The names of the Secrets that the operator may read, which checks with secretName need.
  secrets: []

# What the operator may do to grow volumes, in each namespace that is served.
volumes:
  # Lets it watch and patch PersistentVolumeClaims, and installs the webhook for echelon.dev/grow-volumes.
  grow: false
  # Also lets it delete and create StatefulSets, to give their claim templates the new size. It needs grow.
  recreate: false

# For groups that span clusters. See docs/clusters.md.
clusters:
  # This cluster's name in the annotation echelon.dev/clusters. It also lets the operator list and watch ConfigMaps.
  name: ""
  # A Secret in the release's namespace. Its key kubeconfig has a context for each other cluster, under that one's name.
  # A change to it takes effect without a restart.
  peersSecret: ""
  # What the operators of the other clusters may do here, in each namespace that is served.
  peerAccess:
    enabled: false
    # The groups that span clusters. Lets them read the zones and pods, and write these groups' ledgers.
    # With ["*"], they may read and write every ConfigMap.
    groups: []
    # Lets them mirror ReplicaTemplates and the kinds in references, and write their status.
    references: false
    # Creates the ServiceAccount <full name>-peer for all of them.
    serviceAccount: true
    # Creates a Secret of the same name, in which Kubernetes puts a token for that account. The token does not expire.
    token: true
    # Who else gets these permissions. For example:
    #   - {kind: User, name: echelon-west}
    #   - {kind: ServiceAccount, name: west, namespace: peers}
    subjects: []

rbac:
  create: true
  # Lets the operator read CRDs, to find replica counts at unusual paths and to notice new kinds at once.
  readDefinitions: true
  # Lets the operator read the Leases in kube-node-lease, to notice a dead node while its pods still read Ready.
  readNodeLeases: true
  # Lets the operator read the nodes' labels, to find each pod's zone for a RolloutGroup with a topologyKey.
  readNodes: true

serviceAccount:
  create: true
  # Defaults to the release's full name.
  name: ""
  annotations: {}

webhooks:
  enabled: true
  # The Service's port.
  port: 443
  timeoutSeconds: 10
  # Never guarded when namespaces is ["*"].
  excludedNamespaces: [kube-system]
  # For both webhook configurations. They are added to admissions.enforcer/disabled: "true", which AKS needs.
  annotations: {}

  # Refuses to lower the replicas of objects labelled grafana.com/no-downscale.
  noDownscale:
    enabled: true
    failurePolicy: Fail
    # Kinds besides StatefulSet. For example:
    #   - apiGroup: example.com
    #     resource: pools
    #     replicasPath: .spec.size  # defaults to .spec.replicas
    extraResources: []
  # Calls the pods that a downscale removes, and spaces the zones.
  prepareDownscale:
    enabled: true
    failurePolicy: Fail
  # Keeps the pods that exist when a StatefulSet that Echelon scales or guards is created over them.
  # With Fail, no such StatefulSet can be created while the operator does not answer.
  createOverPods:
    enabled: true
    failurePolicy: Fail
    # For a StatefulSet without Echelon's keys, which a RolloutGroup may select. After this time it is admitted.
    unlabelledTimeoutSeconds: 2
  # Applies echelon.dev/replicas-owner and a RolloutGroup's steps to increases.
  # It is skipped while the operator does not answer.
  replicasOwner:
    enabled: true
    timeoutSeconds: 2
  # Applies ZoneAwarePodDisruptionBudgets and RolloutGroups to evictions.
  podEviction:
    enabled: true
    failurePolicy: Fail
  # Applies budgets and RolloutGroups labelled echelon.dev/guard-deletes to direct deletes of pods.
  # With Fail, nobody can delete any StatefulSet's pod by hand while the operator does not answer.
  guardDeletes:
    enabled: true
    failurePolicy: Ignore
  # Refuses invalid ZoneAwarePodDisruptionBudgets.
  zpdbValidation:
    enabled: true
    failurePolicy: Fail
  # Refuses invalid RolloutGroups, and those whose author lacks a permission that they use.
  # Without it, checks with exec or secretName are not approved, and so they fail.
  rolloutGroupValidation:
    enabled: true
    failurePolicy: Fail
  # Refuses to delete objects labelled echelon.dev/no-delete.
  noDelete:
    enabled: true
    failurePolicy: Fail
    resources:
      - {apiGroup: apps, resource: statefulsets}
      - {apiGroup: "", resource: persistentvolumeclaims}
      - {apiGroup: "", resource: services}
      - {apiGroup: "", resource: configmaps}
      - {apiGroup: "", resource: secrets}
      - {apiGroup: "", resource: namespaces}
      - {apiGroup: rollout-operator.grafana.com, resource: replicatemplates}
      - {apiGroup: rollout-operator.grafana.com, resource: zoneawarepoddisruptionbudgets}
      - {apiGroup: echelon.dev, resource: rolloutgroups}

# Has cert-manager issue the webhooks' certificate. Otherwise the operator issues and renews its own.
certManager:
  enabled: false
  # name, kind and group of an issuer that fills in ca.crt. Empty makes a CA for this release.
  issuerRef: {}

serviceMonitor:
  enabled: false
  interval: 30s
  # Empty leaves the timeout to Prometheus. It must not exceed the interval.
  scrapeTimeout: ""
  labels: {}

# The rules cover every release that a Prometheus scrapes, so enable them in one.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with the Grafana dashboard, labelled for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

podDisruptionBudget:
  enabled: true

# Enough for 1,000 groups. For 10,000, request 512Mi and one CPU, and set the limit to 768Mi.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 512Mi

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# With "required", replicas share a node only if every other node is cordoned, tainted or dead.
# With "preferred", they may also share one when the other nodes are full or score worse.
spreadOverNodes: required
# Replaces the constraint that spreadOverNodes makes.
topologySpreadConstraints: []

# Flags, each as -name=value. They come last, so they win.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
