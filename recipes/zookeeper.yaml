# ZooKeeper 3.6 or later. The StatefulSet needs `updateStrategy: {type: OnDelete}`, and the admin server
# must listen on the pod's address (admin.enableServer=true, admin.serverPort=8080).
# Keep every `expect.body`: the admin server answers 200 even while the member is not serving.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: zookeeper
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: zookeeper}
  quorum: true
  checks:
    # Does each of the other members serve under a leader right now?
    safeToStop:
      http: {port: 8080, path: /commands/leader}
      expect: {body: '"leader_id"\s*:\s*\d'}
      from: Peers
    # Does this member serve under a leader? It names one only after it has synchronized with it.
    caughtUp:
      http: {port: 8080, path: /commands/leader}
      expect: {body: '"leader_id"\s*:\s*\d'}
    # There is no stepDown, because ZooKeeper has no such command. The leader's restart costs one election.
    isLeader:
      http: {port: 8080, path: /commands/leader}
      expect: {body: '"is_leader"\s*:\s*true'}
