package simulation

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// What people do to whole StatefulSets: they delete, recreate and relabel them.

// KeepsPods is the rule on creating a StatefulSet.
const KeepsPods Rule = "a StatefulSet keeps the pods that it adopts"

// runEarlier leaves the ledgers and the markers that an operator has written before the history begins.
func (w *world) runEarlier() {
	index := cluster.NewIndex()
	for _, z := range w.zones {
		index.PutWorkload(z.set.trim(0))
	}
	if w.rolloutGroup {
		index.PutRolloutGroup(w.parsedGroup())
	}
	if w.budget != noBudget {
		index.PutBudget(w.storedBudget())
	}
	for _, z := range w.zones {
		z.set.marker = workload.Marker{Group: z.group, UID: z.set.uid, Progress: workload.Progress{Sequence: 1}}.String()
		z.set.rendered, z.set.trimmed = nil, nil
		name := ledgerstore.OfGroup(z.key()).Name
		if _, written := w.configMaps[name]; written {
			continue
		}
		snap, past := index.Snapshot(z.key()), z.set.created
		ledgersync.Prune(snap, past)
		data, err := ledgerstore.Encode(snap.Ledger, ledgerstore.Edition{Serial: 1, Written: past})
		if err != nil {
			panic(err)
		}
		w.configMaps[name] = configMap{version: w.nextVersion(), uid: w.nextUID(), created: past, written: past, data: data}
		w.backups[name] = []configMap{w.configMaps[name]}
	}
}

// onceKnown runs a disturbance as soon as the operator has had a first look at every zone,
// unless the faults are over by then.
func (w *world) onceKnown(disturb func()) func() {
	var try func()
	try = func() {
		unmarked := slices.ContainsFunc(w.zones[:w.zoneCount], func(z *zone) bool {
			return z.set.marker == "" || z.set.gone || z.set.deleting
		})
		noAnalysisRecord := (w.soak > 0 || w.health) &&
			!strings.Contains(w.ledgerOf(w.zones[0]).data[ledgerstore.DataKey], `"release"`)
		switch {
		case !w.faulty():
		case unmarked || noAnalysisRecord || w.pendingActions > 0:
			w.after(time.Second, try)
		default:
			disturb()
		}
	}
	return try
}

// actLater runs something that a person does after a while. Until then, the history is not at rest.
func (w *world) actLater(after time.Duration, act func()) {
	w.pendingActions++
	w.after(after, func() {
		w.pendingActions--
		w.lastWrite = w.now
		act()
	})
}

// recreateZones deletes one zone or all of them, with or without their pods, and applies their manifests again.
func (w *world) recreateZones() {
	zones, orphan := []*zone{w.anyZone()}, w.chance(65)
	if orphan && w.chance(30) {
		zones = w.zones[:w.zoneCount]
	}
	for _, z := range zones {
		w.deleteSet(z, orphan && z.numbered(), func() {
			absence := pick(w.dice, w.spread(10*time.Millisecond, 5*time.Second), w.between(0, 2*time.Minute))
			w.actLater(absence, func() { w.createSet(z) })
		})
	}
}

// retireZone deletes the last zone for good, and has the operator forget it.
func (w *world) retireZone() {
	z := w.zones[w.zoneCount-1]
	if w.adoptable(z) > 0 {
		return // its orphans would stay for ever
	}
	w.deleteSet(z, false, func() { w.actLater(w.between(time.Minute, 3*time.Minute), func() { w.forget(z) }) })
}

func (w *world) deleteSet(z *zone, orphan bool, then func()) {
	if !orphan {
		w.count("person", "deletes, with its pods,", z.name)
		w.removeSet(z)
		owner := z.set.uid
		w.actLater(w.usually(w.moment(), 20*time.Second), func() {
			for _, s := range z.slots {
				if s.pod != nil && s.pod.owner == owner {
					w.terminate(s)
				}
			}
		})
		then()
		return
	}
	w.count("person", "deletes, without its pods,", z.name)
	w.orphanPods(z, then)
}

// orphanPods does the garbage collector's part of a delete that leaves the pods.
func (w *world) orphanPods(z *zone, then func()) {
	w.editSet(z, func(s *set) { s.deleting = true })
	w.actLater(w.usually(w.moment(), 10*time.Second), func() {
		for _, s := range z.slots {
			if s.pod != nil {
				w.editPod(s, "is orphaned", func(p *pod) { p.owner = "" })
			}
		}
		w.actLater(w.moment(), func() {
			w.removeSet(z)
			then()
		})
	})
}

func (w *world) removeSet(z *zone) {
	z.listedSize = map[string]int{}
	for _, other := range w.zones {
		l, _, _ := ledgerstore.Decode(w.configMaps[ledgerstore.OfGroup(other.key()).Name].data)
		m, _ := l.Member(z.id())
		z.listedSize[other.group] = m.Replicas
	}
	last := z.set
	w.editSet(z, func(s *set) { s.gone = true })
	w.note(z.name, "is gone", "")
	for _, proc := range w.processes {
		cache, watches := proc.viewOf(z.site)
		watches.of(z.kind).send(func() { cache.RemoveWorkload(last.trim(proc.skew)) })
	}
}

// createSet applies a zone's manifest. That leaves the replicas out wherever the webhook is there to set them.
func (w *world) createSet(z *zone) {
	uid, copied := w.nextUID(), w.chance(30) // from the object that was deleted, with what the operator wrote on it
	replicas := max(z.set.replicas, w.adoptable(z))
	if w.webhooks && (z.managed() || w.prepare) && !w.rolloutGroup && z.numbered() {
		replicas = 1
	}
	renew := func(s *set) {
		s.renew(uid, replicas, w.now)
		if !copied {
			s.marker, s.lastDownscale, s.promoted = "", time.Time{}, time.Time{}
		}
	}
	w.pendingActions++
	w.admitCreation(z, renew, w.now, func(renew func(*set), err error) {
		w.pendingActions--
		switch {
		case !z.set.gone: // The operator has created it from a copy.
		case err != nil:
			w.actLater(w.between(time.Second, 10*time.Second), func() { w.createSet(z) })
		default:
			w.storeCreation(z, "person", renew)
			w.repeatWishes()
		}
	})
}

// renew makes a new StatefulSet of a manifest.
func (s *set) renew(uid types.UID, replicas int, now time.Time) {
	s.gone, s.deleting, s.contested = false, false, false
	s.uid, s.generation, s.created, s.replicas = uid, 1, now, replicas
	s.status = setStatus{current: s.template, update: s.template}
	s.rendered, s.trimmed = nil, nil
}

// admitCreation has the creation that renew makes of a zone's manifest reviewed. It passes on what the webhook makes of
// that.
func (w *world) admitCreation(z *zone, renew func(*set), sent time.Time, next func(renew func(*set), err error)) {
	if !w.webhooks || w.without == CreateGuard || !z.numbered() {
		next(renew, nil)
		return
	}
	manifest := *z.set
	renew(&manifest)
	request := creationReview(&manifest)
	w.review(request, sent, func(err error) {
		var patch []struct{ Value int }
		if err != nil || json.Unmarshal(request.patch, &patch) != nil {
			next(renew, err)
			return
		}
		w.tally["has the replicas of a creation raised"]++
		next(func(s *set) {
			renew(s)
			s.replicas = patch[0].Value
		}, nil)
	})
}

func (w *world) storeCreation(z *zone, actor string, renew func(*set)) {
	created := *z.set
	renew(&created)
	w.count(actor, "creates", z.name+" with "+strconv.Itoa(created.replicas))
	if need := w.adoptable(z); created.replicas < need {
		w.violate(KeepsPods, "%s is created with %d replicas over pod %s",
			z.name, created.replicas, z.slots[z.set.at(need-1)].name)
	}
	w.startOver(z.group)
	w.beginAnew(z)
	if w.rolloutGroup {
		w.changeVoters(z, created.replicas)
		w.replaceFirstRevisionLater(z)
	}
	w.editSet(z, renew)
	w.syncSoon(z)
}

// startOver makes a new group of one that has no StatefulSet and no pod left, as the operator forgets such a group.
func (w *world) startOver(name string) {
	zones := slices.DeleteFunc(slices.Clone(w.zones), func(z *zone) bool { return z.group != name })
	remains := func(z *zone) bool {
		return !z.set.gone || slices.ContainsFunc(z.slots, func(s *slot) bool { return s.pod != nil })
	}
	if slices.ContainsFunc(zones, remains) {
		return
	}
	for _, z := range zones {
		z.listedSize[name] = 0
		for _, s := range z.slots {
			s.awaited, s.app = false, app{}
		}
	}
}

// beginAnew allows for a zone that may have been forgotten. A new zone counts its first revision as proven.
func (w *world) beginAnew(z *zone) {
	forgotten := z.set.replicas == 0 || z.listedSize[z.group] == 0
	if forgotten {
		z.prove(z.set.template)
	}
	l, _, _ := ledgerstore.Decode(w.configMaps[ledgerstore.OfGroup(z.key()).Name].data)
	// The operator takes a group whose StatefulSets are all new for another, if it never sees the pods of the old ones.
	listed := func(other *zone) bool {
		member, _ := l.Member(other.id())
		return other.group == z.group && !other.set.gone && member.UID == other.set.uid
	}
	unrecorded := l.Zones[z.id()].Release.Workload == "" || !slices.ContainsFunc(w.zones, listed)
	z.beganUnhealthy = z.beganUnhealthy || (z.set.template.unhealthy() && (forgotten || unrecorded))
}

// adoptable is the count that takes in each of the zone's pods that has no owner and is not terminating.
func (w *world) adoptable(z *zone) (replicas int) {
	for _, s := range z.slots {
		if s.pod != nil && s.pod.owner == "" && !s.pod.terminating && !z.set.reserved.has(s.ordinal) {
			replicas = s.position() + 1
		}
	}
	return replicas
}

// forget does what kubectl echelon forget does, once the zone's pods are gone. It borrows a replica's guard for that.
func (w *world) forget(z *zone) {
	again := func() { w.actLater(10*time.Second, func() { w.forget(z) }) }
	if len(w.processes) == 0 || slices.ContainsFunc(z.slots, func(s *slot) bool { return s.pod != nil }) {
		again()
		return
	}
	w.count("person", "forgets", z.name)
	z.retired = true
	w.editSet(z, func(s *set) { s.replicas = 0 })
	proc, key, forgotten := pick(w.dice, w.processes...), z.key(), false
	w.actLater(time.Minute, func() {
		if !forgotten {
			again()
		}
	})
	proc.spawn(func() {
		ctx, cancel := context.WithTimeout(proc.lifetime, 30*time.Second)
		defer cancel()
		_, err := proc.guard.Transact(ctx, guard.Transaction{Key: key, Decide: func(snap *group.Snapshot, _ time.Time) error {
			ledgersync.ForgetZone(snap, z.id())
			return nil
		}})
		w.post(message{proc, "forgot", z.name, func() { forgotten = err == nil }})
	})
}

// renameGroup gives the zones another rollout-group one by one, in any order.
func (w *world) renameGroup() {
	label := "renamed"
	if w.zones[0].set.labels[settings.KeyGroup] == label {
		label = "main"
	}
	zones := slices.DeleteFunc(slices.Clone(w.zones), func(z *zone) bool { return z.group != "main" })
	w.rand.Shuffle(len(zones), func(i, j int) { zones[i], zones[j] = zones[j], zones[i] })
	if w.chance(20) {
		w.crashAll()
	}
	var after time.Duration
	for _, z := range zones {
		w.actLater(after, func() { w.relabel(z, label) })
		after += w.spread(time.Millisecond, 3*time.Second)
	}
}

// splitOff moves the last zone to a group of its own.
func (w *world) splitOff() {
	renaming := slices.ContainsFunc(w.zones, func(z *zone) bool { return z.set.trim(0).Marker.Group != z.key().Name })
	if renaming || !w.markersCurrent(ledgerstore.OfGroup(w.zones[0].key()).Name) {
		w.after(time.Second, w.onceKnown(w.splitOff))
		return
	}
	if z := w.zones[w.zoneCount-1]; z.group == "main" {
		z.group, z.formerGroup = "apart", "main"
		w.relabel(z, z.group)
	}
}

func (w *world) relabel(z *zone, label string) {
	w.count("person", "relabels", z.name+" as "+label)
	w.editSet(z, func(s *set) {
		s.labels = maps.Clone(s.labels)
		s.labels[settings.KeyGroup] = label
	})
}

func (w *world) crashAll() {
	for _, proc := range slices.Clone(w.processes) {
		w.crash(proc)
	}
}

// loseLedger deletes the group's ledger, and may create it again from a backup of any age.
func (w *world) loseLedger() {
	name := ledgerstore.OfGroup(w.zones[0].key()).Name
	if _, exists := w.configMaps[name]; !exists || !w.markersCurrent(name) {
		w.after(time.Second, w.onceKnown(w.loseLedger))
		return
	}
	w.count("person", "deletes the ledger", name)
	w.ledgerLost = w.now
	delete(w.configMaps, name)
	w.repeatWishes()
	if w.chance(50) {
		w.crashAll()
	}
	if backups := w.backups[name]; w.chance(50) {
		backup := pick(w.dice, backups...)
		w.actLater(max(w.moment(), backup.written.Add(time.Minute).Sub(w.now)), func() {
			if _, exists := w.configMaps[name]; !exists {
				w.count("person", "restores the ledger", name)
				w.configMaps[name] = configMap{version: w.nextVersion(), uid: w.nextUID(), created: w.now, data: backup.data}
				w.repeatWishes()
			}
		})
	}
}

// markersCurrent reports whether the StatefulSets show all that a ledger has on them.
// They do so within moments of a change.
func (w *world) markersCurrent(name string) bool {
	l, _, _ := ledgerstore.Decode(w.configMaps[name].data)
	return !slices.ContainsFunc(l.Members, func(m ledger.Member) bool {
		return !m.Outside && (w.zoneNamed(m.Name).set.trim(0).Marker.Progress != m.Progress ||
			l.Zones[m.Name].Unpublished || len(l.Zones[m.Name].Intents) > 0)
	})
}
