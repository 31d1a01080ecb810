package budget

import (
	"net/http"

	"echelon.dev/echelon/internal/reason"
)

// Verdict is the decision on the disruption of one pod.
type Verdict struct {
	outcome outcome
	// Refusal is nil if the pod may go.
	Refusal *reason.Reason
	// Claim means that the pod has to be claimed before it goes.
	Claim bool
}

// The verdicts that let a pod go.
var (
	Allowed    = Verdict{outcome: allowed, Claim: true}
	NotInScope = Verdict{outcome: notInScope}
	// NotInZone is for a pod that a budget's selector only happens to match, such as a Job's.
	NotInZone  = Verdict{outcome: notInZone}
	NotRunning = Verdict{outcome: notRunning}
	NotFound   = Verdict{outcome: notFound}
)

// InvalidRequest is the verdict on a review that is not about the eviction of a pod.
var InvalidRequest = Verdict{outcome: invalidRequest}

// RetryLater refuses in a way that makes a drain try again.
func RetryLater(refusal *reason.Reason) Verdict {
	return Verdict{outcome: retryLater, Refusal: refusal}
}

// Undecided refuses because something could not be read or written.
func Undecided(refusal *reason.Reason) Verdict { return Verdict{outcome: undecided, Refusal: refusal} }

// Unchecked refuses the eviction of a pod because a request failed.
func Unchecked(pod string, err error) Verdict {
	return Undecided(reason.New(reason.RequestFailed, "", "pod/"+pod, "its budget cannot be checked now: %v", err))
}

// Is reports whether two verdicts have the same outcome.
func (v Verdict) Is(other Verdict) bool { return v.outcome == other.outcome }

// Label is the "reason" label of the eviction metric.
func (v Verdict) Label() string { return reported[v.outcome].label }

// Status is the "status" label of the eviction metric, and the HTTP code of a refusal.
func (v Verdict) Status() int { return reported[v.outcome].status }

type outcome uint8

const (
	allowed outcome = iota + 1
	notInScope
	notInZone
	notRunning
	notFound
	retryLater
	undecided
	zeroBudget
	twoBudgets
	tooFewZones
	noPartition
	noWorkload
	invalidRequest
)

// reported holds how each outcome is reported. The labels are those of rollout-operator.
var reported = map[outcome]struct {
	label  string
	status int
}{
	allowed:        {"allowed", http.StatusOK},
	notInScope:     {"pod-not-in-scope", http.StatusOK},
	notInZone:      {"pod-not-in-zone", http.StatusOK},
	notRunning:     {"pod-not-ready", http.StatusOK},
	notFound:       {"pod-not-found", http.StatusOK},
	retryLater:     {"denied", http.StatusTooManyRequests},
	undecided:      {"err: sts-pod-status-not-determined", http.StatusTooManyRequests},
	zeroBudget:     {"max-unavailable-0", http.StatusForbidden},
	twoBudgets:     {"cfg-not-found", http.StatusBadRequest},
	tooFewZones:    {"min-sts-not-found", http.StatusBadRequest},
	noPartition:    {"partition-not-identified", http.StatusBadRequest},
	noWorkload:     {"sts-no-found", http.StatusInternalServerError},
	invalidRequest: {"invalid-request", http.StatusBadRequest},
}
