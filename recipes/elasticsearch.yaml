# Elasticsearch, with nodes that all hold data and may all be master. This recipe is untried.
# The StatefulSet needs `updateStrategy: {type: OnDelete}`. The Secret elasticsearch-checks holds `ca.crt`,
# and the `username` and `password` of a user with the cluster privilege `monitor`.
# Echelon's chart needs `rolloutGroups.secrets: [elasticsearch-checks]`.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: elasticsearch
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: elasticsearch}
  quorum: true
  checks:
    # Is every copy of every shard in place? If not, the answer is 408.
    safeToStop:
      http:
        scheme: https
        port: 9200
        path: /_cluster/health?wait_for_status=green&timeout=1s
        secretName: elasticsearch-checks
    # Has this node joined a master? If not, the answer is 503.
    caughtUp:
      http: {scheme: https, port: 9200, path: '/_cluster/health?master_timeout=1s', secretName: elasticsearch-checks}
    # Are this node and the elected master the same node?
    isLeader:
      http:
        scheme: https
        port: 9200
        path: /_nodes/_local,_master?filter_path=_nodes.total
        secretName: elasticsearch-checks
      expect: {body: '"total":\s*1\b'}
