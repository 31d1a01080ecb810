package status

import (
	"time"

	"echelon.dev/echelon/internal/group"
)

// Report is what the page, the CLI and the metrics show. Its JSON is a public format.
type Report struct {
	Time   time.Time `json:"time"`
	Groups []Group   `json:"groups"`
	// Warnings say what the report lacks, and why.
	Warnings []string `json:"warnings,omitempty"`
}

// State is the verdict on a group.
type State string

// The states.
const (
	// Settled has every pod Ready, at the count and on the revision that are asked for.
	Settled State = "Settled"
	Scaling State = "Scaling"
	Rolling State = "Rolling"
	// Paused has old pods in paused zones only.
	Paused State = "Paused"
	// Degraded has pods down, and nothing under way.
	Degraded State = "Degraded"
	// Blocked has a fault that a person has to mend.
	Blocked State = "Blocked"
	// Stalled has waited past its progress deadline.
	Stalled State = "Stalled"
)

// Group is the report on one group.
type Group struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Solo marks a StatefulSet without a rollout-group.
	Solo  bool  `json:"solo,omitempty"`
	State State `json:"state"`
	// Cause is the first reason's message, or else a summary.
	Cause string `json:"cause"`
	// Reasons are in the order of their weight. A settled group can have faults that hold nothing back.
	Reasons []Reason `json:"reasons,omitempty"`
	// StallsAt is when the group turns Stalled if nothing moves.
	StallsAt time.Time `json:"stallsAt,omitzero"`
	Zones    []Zone    `json:"zones"`
	Budgets  []string  `json:"budgets,omitempty"`
	// GuardsDeletes means that a budget applies to direct deletes of pods too.
	GuardsDeletes bool            `json:"guardsDeletes,omitempty"`
	Last          group.Operation `json:"lastOperation,omitzero"`
	Promotion     group.Promotion `json:"lastPromotion,omitzero"`
}

// Quiet reports whether there is nothing to say about the group.
func (g Group) Quiet() bool { return g.State == Settled && len(g.Reasons) == 0 }

// Totals adds the zones up.
func (g Group) Totals() (ready, updated, replicas int) {
	for _, z := range g.Zones {
		ready, updated, replicas = ready+z.Ready, updated+z.Updated, replicas+z.Replicas
	}
	return ready, updated, replicas
}

// Reason is one wait or fault.
type Reason struct {
	Code    group.Code `json:"code"`
	Fault   bool       `json:"fault,omitempty"`
	Zone    string     `json:"zone"`
	Object  string     `json:"object"`
	Message string     `json:"message"`
	Since   time.Time  `json:"since,omitzero"`
	Until   time.Time  `json:"until,omitzero"`
	Next    string     `json:"next"`
	// Event is the last warning of Kubernetes about the blocking pod. Only the CLI looks for one.
	Event string `json:"event,omitempty"`
}

// Zone is the report on one StatefulSet.
type Zone struct {
	Name     string `json:"name"`
	Replicas int    `json:"replicas"`
	// Desired is absent while it is not known.
	Desired *int `json:"desired,omitempty"`
	// Reference is the mirrored object, as Kind/name, and ReferenceReplicas is what it asks for.
	Reference         string `json:"reference,omitempty"`
	ReferenceReplicas *int   `json:"referenceReplicas,omitempty"`
	Leader            string `json:"leader,omitempty"`
	// Ready and Updated count among the pods that Replicas asks for.
	Ready    int    `json:"ready"`
	Updated  int    `json:"updated"`
	Revision string `json:"revision"`
	Paused   bool   `json:"paused,omitempty"`
	// DelayEnds is when the last of the leaving pods may go.
	DelayEnds time.Time `json:"delayEnds,omitzero"`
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
	// Detail follows "is", as "in CrashLoopBackOff" does. It is empty for a pod that simply serves.
	Detail   string `json:"detail,omitempty"`
	Outdated bool   `json:"outdated,omitempty"`
	// Leaving means that it is prepared for removal, or being removed.
	Leaving bool      `json:"leaving,omitempty"`
	Since   time.Time `json:"since,omitzero"`
}
