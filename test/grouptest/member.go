package grouptest

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Member is the ledger's entry for a zone that is in its group.
func (b ZoneBuilder) Member() ledger.Member { return memberOf(b.Build()) }

func memberOf(z *group.Zone) ledger.Member {
	return ledger.Member{
		ZoneID: ledger.ZoneIDOf(z.Name), Created: z.FirstExisted(),
		Description: ledger.DescriptionOf(z.Workload), Progress: workload.Progress{Sequence: 1},
	}
}

// Listed adds the zones that come before it in a Given to the ledger's list.
var Listed Part = Edit(func(snap *group.Snapshot) {
	for _, z := range snap.Zones {
		if _, listed := snap.Ledger.Member(z.Name); !listed {
			snap.Ledger.PutMember(memberOf(z))
		}
	}
})

// Deleted is a listed zone whose StatefulSet went that long ago. It has the builder's pods left.
func (b ZoneBuilder) Deleted(ago time.Duration) Part { return b.departed(ledger.Deleted, ago) }

// Vanished is a listed zone whose StatefulSet went that long ago, and took its pods along.
func (b ZoneBuilder) Vanished(ago time.Duration) Part {
	return Given{b.Deleted(ago), Edit(func(snap *group.Snapshot) {
		z, _ := snap.FindRelevant(b.set.Name + "-0")
		z.Pods = nil
	})}
}

// Relabelled is a listed zone that left the group that long ago, by an edit of its label.
func (b ZoneBuilder) Relabelled(ago time.Duration) Part { return b.departed(ledger.Relabelled, ago) }

func (b ZoneBuilder) departed(how ledger.Absence, ago time.Duration) Part {
	return Given{Listed, Edit(func(snap *group.Snapshot) {
		last := b.Build()
		member := memberOf(last)
		member.Absence, member.AbsentSince = how, Ago(ago)
		snap.Ledger.PutMember(member)

		z := &group.Zone{Workload: member.StandIn(Namespace), Pods: last.Pods, Absence: how}
		if how == ledger.Relabelled {
			z.Generation, z.Marker = last.Generation, last.Marker
		}
		if len(snap.Zones) == 0 {
			snap.Key = z.Key()
		}
		snap.Absent = group.SortZones(append(slices.Clip(snap.Absent), z))
	})}
}

// Forgotten is a person's kubectl echelon forget of a departed zone.
func Forgotten(zone string) Part {
	return Edit(func(snap *group.Snapshot) {
		if !ledgersync.ForgetZone(snap, zone) {
			panic("the view has no absent zone " + zone)
		}
	})
}

// InGroup sets the label rollout-group.
func (b ZoneBuilder) InGroup(name string) ZoneBuilder { return b.Label(settings.KeyGroup, name) }

// RecordedIn sets the marker that names the ledger of a group.
func (b ZoneBuilder) RecordedIn(name string, progress workload.Progress) ZoneBuilder {
	return b.Annotate(settings.KeyMarker, workload.Marker{Group: name, UID: b.set.UID, Progress: progress}.String())
}

// Held starts a hold that has that long left.
func Held(code reason.Code, left time.Duration) Part {
	return Ledger(func(l *ledger.Ledger) { l.HoldUntil(code, In(left)) })
}

// DeadNode makes the pods on a node count as down, since a minute ago.
func DeadNode(node string, code reason.Code) Part {
	return Edit(func(snap *group.Snapshot) {
		if snap.Liveness.Dead == nil {
			snap.Liveness.Dead = map[string]group.DeadNode{}
		}
		snap.Liveness.Dead[node] = group.DeadNode{Code: code, Evidence: "is dead", Since: Ago(time.Minute)}
	})
}

// Names returns the names of zones.
func Names(zones []*group.Zone) (names []string) {
	for _, z := range zones {
		names = append(names, z.Name)
	}
	return names
}

// Unadopted makes a pod an orphan that its StatefulSet has yet to adopt.
func Unadopted(name string) Part {
	return Edit(func(snap *group.Snapshot) {
		z, pod := snap.Find(name)
		pod.Owner, pod.Orphan = "", true
		z.Pods = slices.DeleteFunc(z.Pods, func(other *workload.Pod) bool { return other == pod })
		z.Unowned = append(z.Unowned, pod)
	})
}
