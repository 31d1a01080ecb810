package workload

import (
	"strconv"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

// This file finds the way from a workload's reserved ordinals to those in its annotation desired-reserve-ordinals. Each
// step on it adds one pod, removes one, or changes none.

// HasDesiredReserved reports whether the workload has the annotation, and has reached what it names.
func (w *Workload) HasDesiredReserved() bool {
	return w.DesiredReserved != nil && *w.DesiredReserved == w.Reserved
}

// AwaitsReserving reports whether the workload has yet to reach the reserved ordinals in its annotation.
func (w *Workload) AwaitsReserving() bool { return w.DesiredReserved != nil && !w.HasDesiredReserved() }

// AfterRetiring returns the ordinals that stay once the desired ones are reserved, at a count of replicas.
func (w *Workload) AfterRetiring(replicas int) Ordinals {
	staying := w.Resized(replicas)
	if w.DesiredReserved != nil {
		staying.Reserved = w.Reserved.With(*w.DesiredReserved)
	}
	return staying
}

// Retires reports whether the pod with that ordinal is to leave because its ordinal is to be reserved.
func (w *Workload) Retires(ordinal int) bool {
	return w.DesiredReserved != nil && w.DesiredReserved.Has(ordinal) && w.Wants(ordinal)
}

// NextToLeave returns the ordinal that Echelon removes first: the highest that is to be reserved, or else the highest.
func (w *Workload) NextToLeave() int {
	if retiring := w.RemovedBy(w.AfterRetiring(w.Replicas)); len(retiring) > 0 {
		return retiring[len(retiring)-1].Last()
	}
	return w.Highest()
}

// NextReserveStep returns the ordinals after the next step. A reserved ordinal returns beside the others, and one that
// is reserved leaves without a successor, so that the usual rules bring the count back to the target. Where nothing
// gives a target, the count stays as it is, as it would if the write had been stored at once.
func (w *Workload) NextReserveStep() Ordinals {
	next, desired := w.Ordinals, w.Ordinals
	desired.Reserved = *w.DesiredReserved
	change := 0
	if leaving := w.NextToLeave(); w.Retires(leaving) {
		next.Reserved, change = w.Reserved.Toggled(leaving), -1
	} else if added := desired.RemovedBy(w.Ordinals); len(added) > 0 {
		next.Reserved, change = w.Reserved.Toggled(added[0].First), 1
	} else {
		next = desired
	}
	if w.Managed() {
		next.Replicas += change
	}
	return next
}

// DescribeOrdinals says which pods a workload asks for, for a message.
func (o Ordinals) DescribeOrdinals() string {
	text := display.Count(o.Replicas, "replica")
	if o.Start != 0 {
		text += " from the ordinal " + strconv.Itoa(o.Start)
	}
	if o.Reserved != "" {
		text += " with " + display.Truncate(o.Reserved.String()) + " reserved"
	}
	return text
}

// FulfilledWishes returns the keys of the annotations that ask for ordinals which the workload now has.
func (w *Workload) FulfilledWishes() (keys []string) {
	if w.HasDesiredCount() {
		keys = append(keys, settings.KeyDesired)
	}
	if w.HasDesiredReserved() {
		keys = append(keys, settings.KeyDesiredReserved)
	}
	return keys
}
