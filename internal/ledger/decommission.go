package ledger

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/workload"
)

// Decommissions returns the active decommission, if any, followed by the queued ones.
func (l *Ledger) Decommissions() []Decommission {
	if l.Decommission.Pod == "" {
		return l.Queued
	}
	return append([]Decommission{l.Decommission}, l.Queued...)
}

// AddDecommission takes over a decommission that began under another ledger. It is queued if another one is active.
func (l *Ledger) AddDecommission(d Decommission) {
	switch {
	case slices.ContainsFunc(l.Decommissions(), func(known Decommission) bool { return known.Pod == d.Pod }):
	case l.Decommission.Pod == "":
		l.Decommission = d
	default:
		l.Queued = append(slices.Clip(l.Queued), d)
	}
}

// DropDecommissions removes the decommissions for which drop is true. If it removes the active one, the
// first queued one becomes active.
func (l *Ledger) DropDecommissions(drop func(Decommission) bool) {
	all := l.Decommissions()
	l.Decommission, l.Queued = Decommission{}, nil
	for _, d := range all {
		if !drop(d) {
			l.AddDecommission(d)
		}
	}
}

// Decommissioning is the section on pods that hand their data over. It is edited by the mirror planner.
type Decommissioning struct {
	Decommission Decommission `json:"decommission,omitzero"`
	// Queued holds the decommissions that zones brought from other groups while another decommission was
	// active. Their pods count as down.
	Queued []Decommission `json:"queued,omitempty"`
	// CancelledAt is when Echelon last stopped making the calls that cancel a decommission.
	CancelledAt time.Time `json:"calledOff,omitzero"`
}

// Decommission is the one pod that is handing its data over. The pod counts as down until
// it is gone or back in service.
type Decommission struct {
	Pod string `json:"pod"`
	URL string `json:"url"`
	// Former is the URL before an edit of the annotation.
	Former string `json:"former,omitempty"`
	// Since is when the decommission began, or was last cancelled or resumed.
	Since time.Time `json:"since"`
	// Cancelling is set before the first call that cancels, and keeps the pod from being removed.
	Cancelling bool `json:"cancelling,omitempty"`
	// Qualifier is that of the pod's workload.
	Qualifier string `json:"zone,omitempty"`
}

// Zone names the pod's zone.
func (d Decommission) Zone() string { return workload.ZoneOf(d.Pod, d.Qualifier) }

// IsOf reports whether this is the decommission of the workload's pod with that ordinal.
func (d Decommission) IsOf(w *workload.Workload, ordinal int) bool {
	return d.Zone() == w.Name && d.Pod == w.PodName(ordinal)
}

// OtherURL returns the other URL that the pod may have been called on, or "".
func (d Decommission) OtherURL(url string) string {
	return Prepared{URL: d.URL, Former: d.Former}.OtherURL(url)
}
