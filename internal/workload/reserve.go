package workload

import (
	"cmp"
	"strconv"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

// This file finds the way from a workload's reserved ordinals to those in its annotation desired-reserve-ordinals. Each
// step on it removes one pod at most, and adds one at most.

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

// Staying returns those of the workload's ordinals that it keeps on its way to a target count.
func (w *Workload) Staying(target int) Ordinals {
	retiring := w.CountRemovedBy(w.AfterRetiring(w.Replicas))
	return w.AfterRetiring(min(target, w.Replicas-retiring))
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

// WithoutNextToLeave returns the ordinals after a write that removes the pod that is next to leave, and adds none.
func (w *Workload) WithoutNextToLeave() Ordinals {
	next := w.Resized(w.Replicas - 1)
	if leaving := w.NextToLeave(); w.Retires(leaving) {
		next.Reserved = w.Reserved.Toggled(leaving)
	}
	return next
}

// NextReserveStep returns the ordinals after the next step, which retires one ordinal or brings one back. The count
// changes with that only towards the target, because follower zones would copy a detour. Otherwise one pod takes the
// place of another. A quorum has to take the detour, since it cannot add a voter while it removes one.
func (w *Workload) NextReserveStep(target int) Ordinals {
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
	if w.Quorum || change == cmp.Compare(target, w.Replicas) {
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
