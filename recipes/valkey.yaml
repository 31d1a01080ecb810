# Valkey in cluster mode (cluster-enabled yes), with a primary and two replicas. It does not fit Sentinel.
# The StatefulSet needs `updateStrategy: {type: OnDelete}`, and a volume that keeps nodes.conf.
# Echelon's chart needs `rolloutGroups.exec: true`. With a password, set REDISCLI_AUTH in the container.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: valkey
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: valkey}
  quorum: true
  checks:
    # Does each of the other members see every slot served, and is it a primary or in sync with one?
    safeToStop:
      exec: {container: valkey, command: [sh, -c, 'valkey-cli cluster info && valkey-cli info replication']}
      expect: {body: '(?s)cluster_state:ok\s.*\s(role:master|master_link_status:up)\s'}
      from: Peers
    # Has this member joined the cluster and loaded its data, and is it a primary or in sync with one?
    caughtUp:
      exec: {container: valkey, command: [sh, -c, 'valkey-cli cluster info && valkey-cli info persistence replication']}
      expect: {body: '(?s)cluster_slots_assigned:16384\s.*\sloading:0\s.*\s(role:master|master_link_status:up)\s'}
    isLeader:
      exec: {container: valkey, command: [valkey-cli, info, replication]}
      expect: {body: 'role:master'}
    # Asks a replica to take over. The primary holds writes back until that replica has all of them.
    stepDown:
      exec:
        container: valkey
        command:
          - sh
          - -c
          - |
            replica=$(valkey-cli info replication |
              sed -n 's/^slave[0-9]*:ip=\([^,]*\),port=\([0-9]*\),state=online.*/-h \1 -p \2/p' | head -n 1)
            test -n "$replica" && valkey-cli $replica cluster failover
      expect: {body: '^OK'}
