package workload

import (
	"strconv"

	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

// This file finds the way from a workload's reserved ordinals to those in its annotation desired-reserve-ordinals. The
// way has no detour: it removes only pods that the workload lacks at its end, one at a time, and adds only pods that it
// has there.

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

// destination returns the ordinals that the workload has once it has reached a count and the desired reserved ordinals.
func (w *Workload) destination(replicas int) Ordinals {
	return Ordinals{Start: w.Start, Replicas: replicas, Reserved: ptr.Deref(w.DesiredReserved, w.Reserved)}
}

// Staying returns those of the workload's ordinals that it keeps on its way to a target count.
func (w *Workload) Staying(target int) Ordinals {
	return w.AfterRetiring(w.Replicas - w.CountRemovedBy(w.destination(target)))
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
func (w *Workload) WithoutNextToLeave() Ordinals { return w.dropNextToLeave(w.Ordinals) }

func (w *Workload) dropNextToLeave(from Ordinals) Ordinals {
	from.Replicas--
	if leaving := w.NextToLeave(); w.Retires(leaving) {
		from.Reserved = from.Reserved.With(settings.OrdinalSetOf(settings.OrdinalRange{First: leaving, Last: leaving}))
	}
	return from
}

// GrownTo returns the ordinals after a write that raises the count and removes no pod. It adds the lowest ordinals
// that are not to be reserved. Around its present pods, the workload takes over the desired reserved ordinals.
func (w *Workload) GrownTo(replicas int) Ordinals {
	final, present := w.destination(replicas), settings.OrdinalRange{First: w.Start, Last: w.Highest()}
	freed := []settings.OrdinalRange{{Last: present.First - 1}, {First: present.Last + 1, Last: settings.MaxOrdinal}}
	lacking := replicas - w.Replicas
	for _, span := range final.RemovedBy(w.Ordinals) {
		added := min(lacking, span.Len())
		freed = append(freed, settings.OrdinalRange{First: span.First, Last: span.First + added - 1})
		lacking -= added
	}
	final.Reserved = w.Reserved.Without(freed...).With(final.Reserved.Without(present))
	return final
}

// NextReserveStep returns the ordinals after the next step towards the desired reserved ordinals and a target count.
// The count changes only towards the target, because follower zones would copy a detour. At the target, one pod takes
// the place of another. A quorum needs two steps for that, since it cannot add a voter while it removes one.
func (w *Workload) NextReserveStep(target int) Ordinals {
	retires := w.Retires(w.NextToLeave())
	switch {
	case target < w.Replicas || (retires && w.Quorum):
		return w.WithoutNextToLeave()
	case w.destination(target).CountRemovedBy(w.Ordinals) == 0:
		return w.destination(target)
	case !retires && (target > w.Replicas || w.Quorum):
		return w.GrownTo(w.Replicas + 1)
	}
	return w.dropNextToLeave(w.GrownTo(w.Replicas + 1))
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
