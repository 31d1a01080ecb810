# PostgreSQL under Patroni. The StatefulSet needs `updateStrategy: {type: OnDelete}`.
# stepDown needs `rolloutGroups.exec: true` in Echelon's chart, and a patronictl that finds its settings
# in the container: through the PATRONI_* variables, or PATRONICTL_CONFIG_FILE.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: patroni
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: patroni}
  # Patroni needs no majority of its own members. This makes them go one at a time.
  quorum: true
  checks:
    # Is each of the other members the leader, or a replica that could take over? 1 MB is Patroni's own limit for that.
    safeToStop:
      http: {port: 8008, path: '/read-only?lag=1MB'}
      from: Peers
    # Is this member the leader, or a running replica that is at most 16 MB behind?
    caughtUp:
      http: {port: 8008, path: '/read-only?lag=16MB'}
    # Does this member hold the leader lock?
    isLeader:
      http: {port: 8008, path: /leader}
    # Patroni picks the replica. patronictl exits with 0 even if the switchover fails, so its output decides.
    stepDown:
      exec: {container: patroni, command: [patronictl, switchover, --force]}
      expect: {body: 'Successfully switched over'}
      timeout: 30s
