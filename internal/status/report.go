package status

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/volume"
)

// Report is what the page, the CLI and the metrics show. Its JSON is a public format.
type Report struct {
	Time time.Time `json:"time"`
	// ObservedAt is up to when the cluster has been followed. It is absent if the cluster has never been read.
	ObservedAt time.Time `json:"observedAt,omitzero"`
	// Stale means that the cluster may have changed since ObservedAt. The first warning says why.
	Stale  bool    `json:"stale,omitempty"`
	Groups []Group `json:"groups"`
	// Warnings say what the report lacks, and why.
	Warnings []string `json:"warnings,omitempty"`
}

// AsOf returns the report marked as stale, with a warning that says why.
func (r Report) AsOf(observedAt time.Time, warning string) Report {
	r.ObservedAt, r.Stale = observedAt, true
	r.Warnings = append([]string{warning}, r.Warnings...)
	return r
}

// State sums a group up in one word.
type State string

// The states.
const (
	// Settled means that every pod is Ready, at the requested count and on the requested revision.
	Settled State = "Settled"
	Scaling State = "Scaling"
	Rolling State = "Rolling"
	// Growing means that volumes have yet to reach their size, or a claim template has yet to get it.
	Growing State = "Growing"
	// Paused means that only paused zones have outdated pods.
	Paused State = "Paused"
	// Degraded means that pods are failing outside a rollout, or are down while no rollout or scaling is in progress.
	Degraded State = "Degraded"
	// Blocked means that there is a fault that a person has to fix.
	Blocked State = "Blocked"
	// Stalled means that a rollout or an upscale has waited past its progress deadline.
	Stalled State = "Stalled"
)

// Group is the report on one group.
type Group struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Ungrouped marks a StatefulSet without a rollout-group.
	Ungrouped bool  `json:"solo,omitempty"`
	State     State `json:"state"`
	// Cause is the first reason's message, or else a summary.
	Cause string `json:"cause"`
	// Reasons has the most important reason first. A Settled group can have faults that block nothing.
	Reasons []Reason `json:"reasons,omitempty"`
	// StallsAt is when the group becomes Stalled if it makes no progress.
	StallsAt time.Time `json:"stallsAt,omitzero"`
	// Clusters is absent for a group within one cluster. Cluster is the one from which the group is seen.
	Clusters []string `json:"clusters,omitempty"`
	Cluster  string   `json:"cluster,omitempty"`
	// ForgottenClusters are those of Clusters whose zones do not count until they can be relied on again.
	ForgottenClusters []string `json:"forgottenClusters,omitempty"`
	Zones             []Zone   `json:"zones"`
	Budgets           []string `json:"budgets,omitempty"`
	// GuardsDeletes means that a budget applies to direct deletes of pods too.
	GuardsDeletes bool             `json:"guardsDeletes,omitempty"`
	Last          ledger.Operation `json:"lastOperation,omitzero"`
	Promotion     ledger.Promotion `json:"lastPromotion,omitzero"`
	// RolloutGroup is absent unless the group has one.
	RolloutGroup *RolloutGroup `json:"rolloutGroup,omitempty"`
	// Incomplete means that the plugin's user cannot read the group's RolloutGroup, one of its clusters, or the claims
	// that are to grow.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Quiet reports whether the group is Settled and has no reasons.
func (g Group) Quiet() bool { return g.State == Settled && len(g.Reasons) == 0 }

// HasFault reports whether one of the group's reasons is a fault, even one that blocks nothing.
func (g Group) HasFault() bool {
	return slices.ContainsFunc(g.Reasons, func(r Reason) bool { return r.Fault })
}

// Totals adds the zones up.
func (g Group) Totals() (ready, updated, replicas int) {
	for _, z := range g.Zones {
		ready += z.Ready
		updated += z.Updated
		replicas += z.Replicas
	}
	return ready, updated, replicas
}

// Reason is one wait or fault.
type Reason struct {
	Code    reason.Code `json:"code"`
	Fault   bool        `json:"fault,omitempty"`
	Zone    string      `json:"zone"`
	Object  string      `json:"object"`
	Message string      `json:"message"`
	Since   time.Time   `json:"since,omitzero"`
	Until   time.Time   `json:"until,omitzero"`
	Next    string      `json:"next"`
	// Event is the latest Warning Event about the blocking pod. Only the CLI looks for one.
	Event string `json:"event,omitempty"`
}

// Zone is the report on one StatefulSet.
type Zone struct {
	Name string `json:"name"`
	// Kind is absent for a StatefulSet. The Name of any other zone starts with its resource.
	Kind string `json:"kind,omitempty"`
	// Cluster is absent for a zone of the cluster from which the group is seen. The names of any other zone and of its
	// pods hold that cluster's name and a colon.
	Cluster string `json:"cluster,omitempty"`
	// Unseen means that the zone's cluster cannot be read or relied on. Replicas is then the last recorded count.
	Unseen   bool `json:"unseen,omitempty"`
	Replicas int  `json:"replicas"`
	// Desired is absent while it is not known.
	Desired *int `json:"desired,omitempty"`
	// Reference is the mirrored object, as Kind/name, and ReferenceReplicas is what it asks for.
	Reference         string `json:"reference,omitempty"`
	ReferenceReplicas *int   `json:"referenceReplicas,omitempty"`
	Leader            string `json:"leader,omitempty"`
	// HeldBy names the setting that decides Desired, if that is force-replicas, min-replicas or max-replicas.
	HeldBy string `json:"heldBy,omitempty"`
	// DesiredByAnnotation means that Desired comes from desired-replicas, and that the zone has yet to reach it.
	DesiredByAnnotation bool `json:"desiredByAnnotation,omitempty"`
	// Ready and Updated count only the pods whose ordinals are within Replicas.
	Ready    int    `json:"ready"`
	Updated  int    `json:"updated"`
	Revision string `json:"revision"`
	Paused   bool   `json:"paused,omitempty"`
	// Updates says how the outdated pods get the new revision, if the zone asks for updates in place.
	Updates []Update `json:"updates,omitempty"`
	// DelayEnds is when the last of the leaving pods may be removed.
	DelayEnds time.Time `json:"delayEnds,omitzero"`
	// ShrinksAt is the earliest that the zone can be down to Desired, while a delay or a pause between zones runs.
	ShrinksAt time.Time `json:"shrinksAt,omitzero"`
	// Volumes has an entry for each claim template that volume-size names.
	Volumes []volume.Progress `json:"volumes,omitempty"`
	// Rules are the settings that differ from their defaults, as name=value.
	Rules []string `json:"rules,omitempty"`
	Pods  []Pod    `json:"pods"`
}

// PodState is one of a few words, for a colour or a symbol.
type PodState string

// The states of a pod.
const (
	PodReady       PodState = "Ready"
	PodNotReady    PodState = "NotReady"
	PodFailing     PodState = "Failing"
	PodTerminating PodState = "Terminating"
	PodMissing     PodState = "Missing"
)

// Pod is the report on one ordinal.
type Pod struct {
	Name  string   `json:"name"`
	State PodState `json:"state"`
	// Detail completes "the pod is", as "in CrashLoopBackOff" does. It is empty for a pod that is serving normally.
	Detail   string `json:"detail,omitempty"`
	Outdated bool   `json:"outdated,omitempty"`
	// Leaving means that the pod is prepared for removal, or is being removed.
	Leaving bool      `json:"leaving,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	// TopologyZone is absent if the group has no topologyKey, or if the pod's zone is unknown.
	TopologyZone string `json:"topologyZone,omitempty"`
}
