package group

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/timing"
)

// SoakEnd is when the soak that runs in a zone is over, or zero if none runs.
func (snap *Snapshot) SoakEnd(z *Zone) time.Time {
	if release := snap.Ledger.Zones[z.Name].Release; !release.HealthySince.IsZero() && !release.Passed {
		return release.HealthySince.Add(z.Soak)
	}
	return time.Time{}
}

// SetDecommission records the group's decommission in every ledger; the zero value ends it.
func (snap *Snapshot) SetDecommission(d ledger.Decommission) {
	snap.EditLedgers(func(l *ledger.Ledger) {
		if l.Decommission.Pod == "" || ZoneNamed(snap.Members(), l.Decommission.Zone()) != nil {
			l.Decommission = d
		}
	})
	// This activates a queued decommission if none is active.
	snap.Ledger.DropDecommissions(func(ledger.Decommission) bool { return false })
}

// SameLedgers reports whether two snapshots of a group hold the same in their ledgers.
func (snap *Snapshot) SameLedgers(other *Snapshot) bool {
	return reflect.DeepEqual(&snap.Ledger, &other.Ledger) &&
		(len(snap.Shared)+len(other.Shared) == 0 || reflect.DeepEqual(snap.Shared, other.Shared))
}

// LastDownscale is the latest downscale of a zone that its annotation, the zone tracker or the ledger knows of.
func (snap *Snapshot) LastDownscale(z *Zone) time.Time {
	return timing.Latest(timing.Latest(z.LastDownscale, snap.Tracker[z.Name].At), snap.Ledger.Zones[z.Name].LastDownscale)
}

// Ledgers returns the group's ledger and the shared ones, for reading.
func (snap *Snapshot) Ledgers() []*ledger.Ledger {
	all := []*ledger.Ledger{&snap.Ledger}
	if len(snap.Shared) == 0 {
		return all
	}
	for _, name := range slices.Sorted(maps.Keys(snap.Shared)) {
		all = append(all, new(snap.Shared[name]))
	}
	return all
}

// EditLedgers changes every ledger. Copies of the snapshot are not affected.
func (snap *Snapshot) EditLedgers(edit func(*ledger.Ledger)) {
	edit(&snap.Ledger)
	snap.EditShared(func(_ string, l *ledger.Ledger) { edit(l) })
}

// EditShared changes the ledger of each budget that spans groups. Copies of the snapshot are not affected.
func (snap *Snapshot) EditShared(edit func(budget string, l *ledger.Ledger)) {
	if len(snap.Shared) == 0 {
		return
	}
	snap.Shared = maps.Clone(snap.Shared)
	for name, stored := range snap.Shared {
		edit(name, &stored)
		snap.Shared[name] = stored
	}
}

// ActiveReservation returns the reservation that is in force, or the zero Reservation.
func (snap *Snapshot) ActiveReservation(now time.Time) ledger.Reservation {
	for _, l := range snap.Ledgers() {
		if now.Before(l.Reservation.Until) {
			return l.Reservation
		}
	}
	return ledger.Reservation{}
}

// Reserve sets the reservation; the zero Reservation ends it.
func (snap *Snapshot) Reserve(reservation ledger.Reservation) {
	snap.EditLedgers(func(l *ledger.Ledger) { l.Reservation = reservation })
}

// IsPodForgotten reports whether a person has given up the pod with that ordinal, and it has not been Ready since.
func (snap *Snapshot) IsPodForgotten(z *Zone, ordinal int) bool {
	return snap.Ledger.Zones[z.Name].ForgottenPods[ordinal].AppliesTo(z.AnyPod(ordinal))
}
