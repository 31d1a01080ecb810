# etcd. The StatefulSet needs `updateStrategy: {type: OnDelete}`, and etcd 3.4 needs --pre-vote.
# If the client port uses TLS, set --listen-metrics-urls=http://0.0.0.0:2381 and use that port here.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: etcd
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: etcd}
  quorum: true
  checks:
    # Can each of the other members read through the quorum right now?
    safeToStop:
      http: {port: 2379, path: /health}
      from: Peers
    # Does this member have a leader, and has it applied enough of the log to read through the quorum?
    caughtUp:
      http: {port: 2379, path: /health}
    # There is no stepDown, because a leader hands over by itself when it gets SIGTERM.
    isLeader:
      http: {port: 2379, path: /metrics}
      expect: {body: '(?m)^etcd_server_is_leader 1$'}
