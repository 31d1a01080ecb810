# Kafka in KRaft mode, with nodes that are both broker and controller. This recipe is untried.
# The StatefulSet needs `updateStrategy: {type: OnDelete}`, a listener without authentication on localhost:9092,
# and each pod's ordinal as its node.id. Echelon's chart needs `rolloutGroups.exec: true`.
# Each command drops the broker's JMX port, agents and heap size, which Kafka's tools would otherwise take over.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: kafka
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kafka}
  quorum: true
  checks:
    # Are all replicas of all partitions in sync? The tool lists the partitions where they are not.
    safeToStop:
      exec:
        container: kafka
        command: [env, JMX_PORT=, KAFKA_OPTS=, KAFKA_HEAP_OPTS=, /opt/kafka/bin/kafka-topics.sh,
          --bootstrap-server, 'localhost:9092', --describe, --under-replicated-partitions]
      expect: {body: '^\s*$'}
      timeout: 30s
    # Does this broker answer? It does so only once it has caught up with the metadata, and recovered its logs.
    caughtUp:
      exec:
        container: kafka
        command: [env, JMX_PORT=, KAFKA_OPTS=, KAFKA_HEAP_OPTS=, /opt/kafka/bin/kafka-cluster.sh,
          cluster-id, --bootstrap-server, 'localhost:9092']
      timeout: 30s
    # Is this node the active controller? A broker hands its partitions over by itself when it gets SIGTERM.
    isLeader:
      exec:
        container: kafka
        command:
          - sh
          - -c
          - |
            unset JMX_PORT KAFKA_OPTS KAFKA_HEAP_OPTS
            status=$(/opt/kafka/bin/kafka-metadata-quorum.sh --bootstrap-server localhost:9092 describe --status) &&
              echo "$status" | sed -n "s/^LeaderId: *${HOSTNAME##*-}\$/leader/p"
      expect: {body: '^leader'}
      timeout: 30s
