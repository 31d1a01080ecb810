# OpenBao with Raft storage and auto-unseal. This recipe is untried.
# The StatefulSet needs `updateStrategy: {type: OnDelete}`. The Secret openbao-checks holds `ca.crt`, and a `token`
# that may read sys/storage/raft/autopilot/state and has update and sudo on sys/step-down.
# Echelon's chart needs `rolloutGroups.secrets: [openbao-checks]`.
apiVersion: echelon.dev/v1
kind: RolloutGroup
metadata:
  name: openbao
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: openbao}
  quorum: true
  checks:
    # Can the cluster lose a voter? Autopilot counts only the voters that are close to the leader's log.
    safeToStop:
      http: {scheme: https, port: 8200, path: /v1/sys/storage/raft/autopilot/state, secretName: openbao-checks}
      expect: {body: '"failure_tolerance":\s*[1-9]'}
    # Is this member initialized and unsealed?
    caughtUp:
      http: {scheme: https, port: 8200, path: '/v1/sys/health?standbyok=true', secretName: openbao-checks}
    # Only the active member answers 200. A standby answers 429.
    isLeader:
      http: {scheme: https, port: 8200, path: /v1/sys/health, secretName: openbao-checks}
    stepDown:
      http: {scheme: https, port: 8200, method: POST, path: /v1/sys/step-down, secretName: openbao-checks}
