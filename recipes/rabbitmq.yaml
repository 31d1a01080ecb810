# RabbitMQ 4.2, with the management plugin. The StatefulSet needs `updateStrategy: {type: OnDelete}`.
# The Secret rabbitmq-checks holds the `username` and `password` of a user with the tag `monitoring`.
# Echelon's chart needs `rolloutGroups.secrets: [rabbitmq-checks]`.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: rabbitmq
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rabbitmq}
  quorum: true
  checks:
    # Does every quorum queue and stream keep its majority without this node? If not, the answer is 503.
    safeToStop:
      http: {port: 15672, path: /api/health/checks/node-is-quorum-critical, secretName: rabbitmq-checks}
    # Has this node booted, and is it out of maintenance mode? This needs no password.
    caughtUp:
      http: {port: 15672, path: /api/health/checks/is-in-service}
    # There is no isLeader, because each queue has a leader of its own.
