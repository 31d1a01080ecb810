package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// ClaimLifetime is how long a write may still be stored after it was claimed. It is the API server's limit of 34 s on a
// write, plus a margin for clock skew.
const ClaimLifetime = 45 * time.Second

// Disruptions is the section that counts pods as down before they look down. It is edited by budget, and by the
// rollout planner, which withdraws its own claims and reservations.
type Disruptions struct {
	Claims      []Claim          `json:"claims,omitempty"`
	CatchUps    []CatchUp        `json:"catchUps,omitempty"`
	Reservation Reservation      `json:"turn,omitzero"`
	Futile      []FutileEviction `json:"futile,omitempty"`
	Joining     Joining          `json:"joining,omitzero"`
}

// Cause is why a pod is taken down.
type Cause string

// The causes of a claim.
const (
	Restart   Cause = "restart"
	Eviction  Cause = "eviction"
	Downscale Cause = "downscale"
	// HandOver is the claim under which a leader steps down before its eviction.
	HandOver Cause = "hand-over"
)

// Claim counts a pod as down from before the request that takes it down is sent.
type Claim struct {
	Pod   string    `json:"pod"`
	UID   types.UID `json:"uid"`
	Cause Cause     `json:"cause"`
	At    time.Time `json:"at"`
	// StepDown means that the pod is claimed only so that it can step down. Nobody may delete it on this claim.
	StepDown bool `json:"stepDown,omitempty"`
	// Revision is set if the pod is updated in place, to that revision.
	Revision string `json:"revision,omitempty"`
}

// ExpiresAt is the time from which the claimed request can no longer take effect.
func (c Claim) ExpiresAt() time.Time { return c.At.Add(ClaimLifetime) }

// Done reports whether the claimed disruption has taken effect, given the pod that has the name now, or nil.
func (c Claim) Done(current *workload.Pod) bool {
	return current == nil || current.UID != c.UID ||
		(c.Revision != "" && current.Revision == c.Revision && current.Update == nil)
}

// Reservation reserves the next disruption for a rollout or a drain that other disruptions keep overtaking.
type Reservation struct {
	For  Cause  `json:"for"`
	Zone string `json:"zone"`
	// Pod is the pod that a drain is waiting for.
	Pod   string    `json:"pod,omitempty"`
	Until time.Time `json:"until"`
}

// Claim adds claims on pods, or renews them. Copies of the ledger are not affected.
func (l *Ledger) Claim(cause Cause, now time.Time, pods ...*workload.Pod) {
	renewed := make(map[types.UID]bool, len(pods))
	for _, pod := range pods {
		renewed[pod.UID] = true
	}
	l.DropClaims(func(c Claim) bool { return c.Cause == cause && renewed[c.UID] })
	for _, pod := range pods {
		l.Claims = append(l.Claims, Claim{Pod: pod.Name, UID: pod.UID, Cause: cause, At: now})
	}
}

// LimitToStepDown marks a pod's claim as one under which it only steps down. Copies of the ledger are not affected.
func (l *Ledger) LimitToStepDown(pod types.UID, cause Cause) {
	l.Claims = slices.Clone(l.Claims)
	for i, c := range l.Claims {
		l.Claims[i].StepDown = c.StepDown || (c.UID == pod && c.Cause == cause)
	}
}

// LimitToUpdate marks the claim on a pod's restart as one for an update in place. Copies of the ledger are not
// affected.
func (l *Ledger) LimitToUpdate(pod types.UID, revision string) {
	l.Claims = slices.Clone(l.Claims)
	for i, c := range l.Claims {
		if c.UID == pod && c.Cause == Restart {
			l.Claims[i].Revision = revision
		}
	}
}

// NoteRestartInPlace makes a pod's after-restart hook due, although the pod has kept its UID.
func (l *Ledger) NoteRestartInPlace(pod *workload.Pod, qualifier string) {
	l.DropCatchUps(func(c CatchUp) bool { return c.Pod == pod.Name })
	l.AddCatchUp(CatchUp{Pod: pod.Name, Replaces: "before-restart-" + pod.UID, Qualifier: qualifier})
}

// DropClaims removes the claims for which drop is true. Copies of the ledger are not affected.
func (l *Ledger) DropClaims(drop func(Claim) bool) { l.Claims = without(l.Claims, drop) }

// DropCatchUps removes the catch-ups for which drop is true. Copies of the ledger are not affected.
func (l *Ledger) DropCatchUps(drop func(CatchUp) bool) { l.CatchUps = without(l.CatchUps, drop) }

// without returns a copy of a list without some entries. An empty result is nil, as it is when it is read back.
func without[T any](list []T, drop func(T) bool) []T {
	return append([]T(nil), slices.DeleteFunc(slices.Clone(list), drop)...)
}

// Hold blocks every disruption in a group for a while, because claims that the ledger lacks may still be in force.
type Hold struct {
	// Code is LedgerRebuilt or ZoneJoined.
	Code  reason.Code `json:"code"`
	Until time.Time   `json:"until"`
}

// HoldUntil starts a hold, unless a longer one is in force.
func (l *Ledger) HoldUntil(code reason.Code, until time.Time) {
	if until.After(l.Hold.Until) {
		l.Hold = Hold{Code: code, Until: until.UTC()}
	}
}

// AddClaims takes over claims from another ledger. Of two claims on one pod for one cause, the later is kept.
func (l *Ledger) AddClaims(claims []Claim) {
	for _, claim := range claims {
		same := func(c Claim) bool { return c.UID == claim.UID && c.Cause == claim.Cause }
		if i := slices.IndexFunc(l.Claims, same); i < 0 || l.Claims[i].At.Before(claim.At) {
			l.DropClaims(same)
			l.Claims = append(l.Claims, claim)
		}
	}
}

// AddCatchUp lists a pod, unless one of its name is listed.
func (l *Ledger) AddCatchUp(catchUp CatchUp) {
	if !slices.ContainsFunc(l.CatchUps, func(c CatchUp) bool { return c.Pod == catchUp.Pod }) {
		l.CatchUps = append(slices.Clip(l.CatchUps), catchUp)
	}
}

// CatchUp is a restarted pod whose replacement counts as down until its after-restart hook has answered.
type CatchUp struct {
	Pod string `json:"pod"`
	// Replaces is the UID of the one pod of that name whose hook does not have to answer.
	Replaces types.UID `json:"replaces"`
	// Qualifier is that of the pod's workload.
	Qualifier string `json:"zone,omitempty"`
}

// Zone names the pod's zone.
func (c CatchUp) Zone() string { return workload.ZoneOf(c.Pod, c.Qualifier) }

// FutileEviction is a pod that is still there although Echelon admitted its eviction. Kubernetes refuses such an
// eviction after the webhook, for example under a PodDisruptionBudget, so its claim holds the budget for nothing.
type FutileEviction struct {
	Pod string    `json:"pod"`
	UID types.UID `json:"uid"`
	// Until is when the entry is dropped.
	Until time.Time `json:"until"`
	// YieldsUntil is the time until which the eviction is refused, because something else needs the budget.
	YieldsUntil time.Time `json:"yieldsUntil,omitzero"`
}

// futileFor is how long a pod stays listed as a FutileEviction after its last claim.
const futileFor = time.Hour

// NoteFutile lists the pod of an eviction's claim that has had no effect. Copies of the ledger are not affected.
func (l *Ledger) NoteFutile(claim Claim) {
	entry := FutileEviction{Pod: claim.Pod, UID: claim.UID, Until: claim.At.Add(futileFor).UTC()}
	if i := slices.IndexFunc(l.Futile, func(f FutileEviction) bool { return f.UID == claim.UID }); i >= 0 {
		entry.YieldsUntil = l.Futile[i].YieldsUntil
	}
	l.DropFutile(func(f FutileEviction) bool { return f.UID == claim.UID })
	l.Futile = append(l.Futile, entry)
}

// DropFutile removes the futile evictions for which drop is true. Copies of the ledger are not affected.
func (l *Ledger) DropFutile(drop func(FutileEviction) bool) { l.Futile = without(l.Futile, drop) }
