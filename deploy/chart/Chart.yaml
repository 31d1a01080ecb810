apiVersion: v2
name: echelon
description: Scales and upgrades multi-zone StatefulSets, one zone at a time.
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhook match conditions are stable from this release on.
kubeVersion: ">=1.30.0-0"
keywords: [statefulset, autoscaling, rollout, zones]
