package simulation

import (
	"slices"
	"strconv"
	"time"
)

// planDisturbances spreads a few changes and faults over a short time, so that they overlap.
func (w *world) planDisturbances() {
	changes := []func(){w.release, w.rescale, w.rescale, w.rescale, w.drainNode, w.drainNode}
	others := []func(){
		w.rescale, w.rescale, w.drainNode, w.revert, w.pause, w.force, w.hideReference, w.failPod, w.losePod,
		w.lagWatch, w.lagWatch, w.breakWatch, w.crashAny, w.freezeAny, w.stealLease,
	}
	if w.pacing != (pacing{}) && !w.rolloutGroup {
		changes = append(changes, w.release, w.release, w.release, w.release)
		others = append(others, w.promote, w.loseMonitoring, w.release)
	}
	if w.scaling != byHand {
		others = append(others, w.reapply)
	}
	if w.guardDeletes {
		others = append(others, w.deleteZone)
	}
	if w.rolloutGroup {
		changes = append(changes, w.release, w.drainLeader, w.growAtOnce)
		others = append(others, w.groupDisturbances()...)
	}
	at := time.Second
	plan := []func(){pick(w.dice, changes...)}
	if w.inPlace != "" {
		plan[0], others = w.release, append(others, w.release, w.release, w.revert, w.drainNode)
	}
	if w.reserves {
		plan[0], changes = pick(w.dice, plan[0], w.editReserved), append(changes, w.editReserved, w.editReserved)
		others = append(others, w.editReserved, w.editReserved)
	}
	if w.spans() {
		changes = append(changes, w.release, w.release, w.drainEverywhere, w.drainEverywhere)
		others = append(others, w.clusterDisturbances()...)
		if w.chance(85) { // The operators have no ledger yet, and most histories let them write one first.
			at += 15 * time.Second
		}
	}
	if w.volumes {
		others = append(others, w.growVolumes, w.growVolumes, w.shrinkVolumes)
	}
	for range w.number(1, 5) {
		if w.chance(25) {
			plan = append(plan, pick(w.dice, changes...))
		} else {
			plan = append(plan, pick(w.dice, others...))
		}
	}
	if w.chance(30) {
		plan[0], plan[1] = plan[1], plan[0]
	}
	if upheavals := w.upheavals(); len(upheavals) > 0 {
		for range pick(w.dice, 1, 1, 1, 2) {
			plan = slices.Insert(plan, w.number(0, min(len(plan), 3)), w.onceKnown(pick(w.dice, upheavals...)))
		}
	}
	if w.volumes {
		w.after(at, w.growVolumes)
		if w.offline && w.chance(70) { // The other disturbances meet the first restarts.
			at += remountAfter
		}
		at += w.between(0, 30*time.Second)
	}
	for _, disturb := range plan {
		w.after(at, disturb)
		at += pick(w.dice, w.spread(time.Millisecond, 10*time.Second), w.between(0, 20*time.Second+w.delay))
	}
	at += w.between(0, 90*time.Second)
	if w.growsTemplates { // A recreation comes only after all claims have grown.
		at += w.between(0, 4*time.Minute)
	}
	if w.upheaval == clusterIsLost { // The faults go on while the ledger moves.
		at += w.between(0, 2*time.Minute)
	}
	w.calm = w.now.Add(at)
	w.after(at, w.repairByHand)
}

func (w *world) upheavals() []func() {
	// The last zone can leave for good if the others do not need it for their budget.
	others := slices.DeleteFunc(slices.Clone(w.zones[:w.zoneCount-1]), func(z *zone) bool { return !z.numbered() })
	dispensable := len(others) >= 2 && w.layout != twoGroups
	switch {
	case w.upheaval == zonesVanish && w.rolloutGroup:
		return []func(){w.recreateAroundPods}
	case w.upheaval == zonesVanish && dispensable:
		return []func(){w.recreateZones, w.recreateZones, w.retireZone}
	case w.upheaval == zonesVanish:
		return []func(){w.recreateZones}
	case w.upheaval == zonesRelabel && dispensable && w.scaling != following:
		return []func(){w.renameGroup, w.splitOff}
	case w.upheaval == zonesRelabel:
		return []func(){w.renameGroup}
	case w.upheaval == settingsChange:
		return []func(){w.mistype, w.mistype, w.dropSetting}
	case w.upheaval == ledgerIsLost:
		return []func(){w.loseLedger}
	case w.upheaval == nodeDies:
		return []func(){w.killNode}
	case w.upheaval == clusterIsLost:
		return []func(){w.loseCluster}
	}
	return nil
}

// replaceLastCopy has a person delete an outdated pod that is to stay and that no rollout may restart.
// It reports whether there was one.
func (w *world) replaceLastCopy() bool {
	for s := range w.slots {
		target := w.targetOf(s.zone)
		stays := !s.zone.managed() || target.has(s.ordinal)
		outdated := s.pod != nil && s.pod.settledRevision() != s.zone.set.template
		if w.onlyCopy(s) && stays && s.pod.up() && outdated && s.position() >= w.partition {
			w.count("person", "deletes the last copy", s.name)
			w.lastWrite = w.now
			w.terminate(s)
			return true
		}
	}
	return false
}

// repairByHand does what only a person can: it reverts a bad image, resumes paused zones and restores the reference.
func (w *world) repairByHand() {
	w.note("person", "ends the faults", "")
	if w.zones[0].set.template.bad() {
		pick(w.dice, w.revert, func() { w.apply(w.newRevision()) })()
	}
	if w.releasedUnhealthy {
		w.after(4*time.Minute, w.revertIfUnhealthy)
	}
	for _, z := range w.zones {
		if z.set.paused {
			w.editSet(z, func(s *set) { s.paused = false })
		}
	}
	if w.reference.unreadable {
		w.setReference(reference{replicas: w.reference.replicas})
	}
}

// revertIfUnhealthy gives up on a fix.
// The query cannot tell a fixed pod from an unhealthy one beside it, so only a revert is sure to work.
func (w *world) revertIfUnhealthy() {
	for s := range w.slots {
		if s.pod != nil && s.pod.image().unhealthy() && !s.zone.bad {
			w.revert()
			w.lastWrite = w.now
			if s.zone.beganUnhealthy { // a zone's first revision counts as proven, so only a person can take it back
				w.terminate(s)
			}
		}
	}
}

func (w *world) newRevision() revision {
	w.revisions++
	return w.revisions
}

func (w *world) release() {
	next := w.newRevision()
	switch {
	case w.chance(25):
		w.tally["releases an image that crashes"]++
		next = -next
	case w.caughtUp == itself && w.chance(25):
		w.tally["releases an image that never catches up"]++
		next += unhealthyBase
	case w.health && w.partition == 0 && !w.promotion.given && w.chance(40):
		w.tally["releases an image that fails its query"]++
		next, w.releasedUnhealthy = next+unhealthyBase, true
	}
	w.apply(next)
}

func (w *world) revert() {
	if w.zones[0].set.template != 1 {
		w.tally["reverts"]++
		w.apply(1)
	}
}

// promote never promotes an unhealthy release, since that would become the stable one, which only a person can revert.
func (w *world) promote() {
	if z := w.anyZone(); z.numbered() && !w.promotion.given && !w.releasedUnhealthy {
		w.count("person", "promotes", z.name)
		w.promotion.given = true
		for s := range w.slots {
			s.awaited = false
			w.observe(s)
		}
		w.editSet(z, func(s *set) { s.promoted = w.now })
	}
}

func (w *world) loseMonitoring() { w.unmonitoredUntil = w.now.Add(w.between(time.Second, time.Minute)) }

// reapply writes a count over the one that Echelon manages, as an old manifest does.
func (w *world) reapply() {
	z := w.anyZone()
	if w.rolloutGroup {
		w.scaleByHand(z, w.number(0, maxPods))
		return
	}
	w.scaleByHand(z, pick(w.dice, 0, w.size, w.anyCount(z.set.replicas)))
}

func (w *world) scaleByHand(z *zone, to int) {
	w.note("person", "asks to scale", z.name+" to "+strconv.Itoa(to))
	w.scale(&scaleRequest{zone: z, to: to, manager: "kubectl", sent: w.now, reply: func(error) {}})
}

func (w *world) deleteZone() {
	z := w.anyZone()
	if z.set.gone || z.set.deleting {
		return
	}
	w.review(deletionReview("no-delete", "statefulsets", z.set.render(0).ObjectMeta), w.now, func(err error) {
		if err == nil {
			w.violate(Protected, "%s is deleted", z.name)
		}
	})
}

func (w *world) apply(template revision) {
	if _, drafted := w.templates[template]; !drafted && w.inPlace != "" {
		w.draftTemplate(template)
	}
	w.count("person", "applies", template.String())
	for _, z := range w.zones {
		if z.set.template != template {
			w.editSet(z, func(s *set) { s.template = template })
		}
	}
}

func (w *world) anyZone() *zone { return w.zones[w.number(0, w.zoneCount-1)] }

func (w *world) anySlot() *slot {
	z := w.anyZone()
	return z.slots[z.set.at(w.number(0, w.size-1))]
}

func (w *world) anyCount(now int) int {
	return min(max(now+pick(w.dice, -2, -1, -1, -1, 1, 1), 0), largestZone)
}

func (w *world) rescale() {
	if w.scaling != byHand {
		row := w.perRow()
		to := max(0, w.anyCount((w.reference.replicas+row-1)/row)*row-w.number(0, row-1))
		if w.reference.replicas < w.size*row && w.chance(50) {
			to = w.size * row
		}
		w.setReference(reference{replicas: to})
		return
	}
	if w.rolloutGroup {
		w.rescaleGroup()
		return
	}
	for _, z := range w.zones[:w.zoneCount] {
		if to := w.anyCount(z.set.replicas); w.chance(70) {
			w.scaleByHand(z, to)
		}
	}
}

// maybeCancelDownscale may cancel a downscale just after a pod has heard of it, which would seldom happen by chance.
func (w *world) maybeCancelDownscale(s *slot, percent int) {
	if w.cancelledDownscale || w.scaling == byHand || !w.faulty() || !w.chance(percent) {
		return
	}
	w.cancelledDownscale = true
	w.after(w.spread(time.Millisecond, 10*time.Second), func() {
		w.setReference(reference{replicas: min(s.position()+1, largestZone) * w.perRow()})
	})
}

// drainNode evicts pods of any zones at the same moment.
func (w *world) drainNode() {
	for range w.number(1, 3) {
		if p := w.anySlot().pod; p != nil {
			w.drains++
			w.drain(p)
		}
	}
}

func (w *world) pause() {
	z := w.anyZone()
	if !z.numbered() {
		return
	}
	w.count("person", "pauses", z.name)
	w.editSet(z, func(s *set) { s.paused = true })
}

func (w *world) force() {
	if z := w.anyZone(); z.managed() {
		to := w.anyCount(z.set.replicas)
		w.count("person", "forces", z.name+" to "+strconv.Itoa(to))
		w.editSet(z, func(s *set) { s.force = &to })
	}
}

func (w *world) hideReference() {
	w.setReference(reference{replicas: w.reference.replicas, unreadable: true})
}

func (w *world) failPod() { w.fail(w.anySlot()) }

func (w *world) losePod() {
	s := w.anySlot()
	w.count("node", "fails under", s.name)
	w.terminate(s)
}

func (w *world) onAnyProcess(disturb func(*process)) {
	if len(w.processes) > 0 {
		disturb(pick(w.dice, w.processes...))
	}
}

func (w *world) lagWatch() {
	w.onAnyProcess(func(proc *process) {
		lag := w.between(time.Second, 90*time.Second)
		for _, watch := range proc.watches.all() {
			if w.chance(60) {
				watch.lag(lag)
			}
		}
	})
}

func (w *world) breakWatch() {
	w.onAnyProcess(func(proc *process) { pick(w.dice, proc.watches.all()...).relist(w.between(time.Second, time.Minute)) })
}

func (w *world) crashAny()  { w.onAnyProcess(w.crash) }
func (w *world) freezeAny() { w.onAnyProcess(w.freeze) }

func (w *world) stealLease() {
	if s := w.anySite(); s.elected != nil && w.replicas > 1 {
		w.depose(s.elected)
	}
}
