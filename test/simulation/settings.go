package simulation

import (
	"strconv"
	"time"

	"echelon.dev/echelon/internal/settings"
)

// sizing is the scenario's settings on scaling. The zero value has none.
type sizing struct {
	shares, halved           bool // equal values of mirror-share; a mirror-ratio of 0.5
	minReplicas, maxReplicas int
	upStep, downStep         int
	owner                    settings.ReplicasPolicy
	decommission, cleanup    bool
}

// pacing is the scenario's settings on rollouts. The zero value has none.
type pacing struct {
	batches       batches
	partition     int
	reversed      bool // rollout-order is the opposite of the names'
	leaderPodLast bool // rollout-last selects ordinal 0
	soak          time.Duration
	health        bool

	beforeRestart, afterRestart bool
	// The rollout window is closed once a day, between these times after the history's start.
	closedFrom, closedUntil time.Duration
	deadline                time.Duration
}

type batches string

const (
	oneByOne batches = "1"
	canary   batches = "1,100%"
)

// sometimes returns one of the choices in a share of its calls, and else the zero value.
func sometimes[T any](d dice, percent int, choices ...T) (none T) {
	if d.chance(percent) {
		return pick(d, choices...)
	}
	return none
}

func drawSizing(d dice, s *scenario) sizing {
	return sizing{
		shares: s.scaling == mirroring && s.layout != badNeighbour && d.chance(30), halved: d.chance(15),
		minReplicas: sometimes(d, 20, 1, s.size), maxReplicas: sometimes(d, 15, s.size, s.size+1),
		upStep: sometimes(d, 25, 1), downStep: sometimes(d, 25, 1),
		owner:        sometimes(d, 30, settings.Warn, settings.Enforce),
		decommission: d.chance(45), cleanup: d.chance(20),
	}
}

func drawPacing(d dice) pacing {
	p := pacing{
		batches: sometimes(d, 35, oneByOne, canary, canary), partition: sometimes(d, 15, 1),
		reversed: d.chance(20), leaderPodLast: d.chance(20),
		soak: sometimes(d, 25, 90*time.Second), health: d.chance(30),
		beforeRestart: d.chance(25), afterRestart: d.chance(25),
		deadline: sometimes(d, 10, 30*time.Second),
	}
	if d.chance(20) {
		p.closedFrom = pick(d, 0, time.Minute)
		p.closedUntil = p.closedFrom + pick(d, time.Minute, 2*time.Minute)
	}
	return p
}

// perPod is how many of the reference's replicas make one pod.
func (s *sizing) perPod() int {
	if s.halved {
		return 2
	}
	return 1
}

// perRow is how many of the reference's replicas make one pod in every zone.
func (s *scenario) perRow() int {
	if s.shares {
		return s.perPod() * s.zoneCount
	}
	return s.perPod()
}

// describe turns the scenario into a zone's labels and annotations.
func (w *world) describe(z *zone) {
	z.selector = map[string]string{"name": z.name}
	if z.kind == nativeSet {
		z.minReady = w.minReady
	}
	z.inBudget = !z.bad && (z.numbered() || w.budgetsDeployment)
	z.probed, z.ordered, z.updates = w.probes, w.ordered, w.updateRules
	z.set.labels = zoneSettings{settings.KeyGroup: z.group}
	z.set.annotations = zoneSettings{}
	labels, annotations := z.set.labels, z.set.annotations
	annotations.set(settings.KeyMaxUnavailable, strconv.Itoa(w.maxUnavailable), w.maxUnavailable > 0 && z.numbered())
	labels.set("app", "store", z.inBudget && (z.numbered() || w.without != DeploymentBudget))
	labels.set(settings.KeyZonePause, w.zonePause.String(), w.zonePause > 0 || z.leader != nil)
	labels.set(settings.KeyNoDelete, "true", w.guardDeletes)
	annotations.set(settings.KeyClusters, string(w.order), w.spans())
	if z.mirrors {
		annotations.set(settings.KeyMirrorCluster, w.sites[w.referenceHome].name, w.spans())
		annotations[settings.KeyMirrorKind], annotations[settings.KeyMirrorName] = "ReplicaTemplate", "fleet"
		annotations.set(settings.KeyShare, "1", w.shares)
		annotations.set(settings.KeyRatio, "0.5", w.halved)
	}
	if z.leader != nil {
		annotations[settings.KeyLeader] = z.site.nameFor(z.leader)
	}
	if w.delayOf(z) > 0 {
		annotations[settings.KeyDelay], annotations[settings.KeyDelayURL] = w.delay.String(), podURL+delayPath
	}
	if w.prepares(z) {
		labels[settings.KeyPrepare] = "true"
		annotations[settings.KeyPreparePath] = preparePath
		annotations[settings.KeyPreparePort] = "80"
	}
	if w.volumes && z.numbered() {
		z.set.templateSize, z.growsTemplate = firstSize, w.growsTemplates && z.kind == nativeSet
	}
	w.describeSizing(z, annotations)
	if z.bad {
		annotations[settings.KeyMaxUnavailable] = "many"
	} else if z.numbered() {
		w.describePacing(z, annotations)
	}
	w.hides = w.hides || (w.guardDeletes && w.without == settings.KeyGuardDeletes)
	for _, shown := range []zoneSettings{labels, annotations} {
		w.hides = w.hides || shown[string(w.without)] != ""
		delete(shown, string(w.without))
	}
}

func (w *world) describeSizing(z *zone, annotations zoneSettings) {
	for key, n := range map[string]int{settings.KeyMinReplicas: w.minReplicas, settings.KeyMaxReplicas: w.maxReplicas,
		settings.KeyUpStep: w.upStep, settings.KeyDownStep: w.downStep} {
		annotations.set(key, strconv.Itoa(n), n > 0)
	}
	annotations.set(settings.KeyOwner, string(w.owner), w.owner != "")
	annotations.set(settings.KeyDecommissionURL, podURL+decommissionPath, w.decommission && z.numbered())
	annotations.set(settings.KeyAfterUpscaleURL, podURL+cleanupPath, w.cleanup && z.numbered())
}

func (w *world) describePacing(z *zone, annotations zoneSettings) {
	annotations.set(settings.KeyInPlace, string(w.inPlace), w.inPlace != "")
	annotations.set(settings.KeyBatches, string(w.batches), w.batches != "")
	annotations.set(settings.KeyPartition, strconv.Itoa(w.partition), w.partition > 0)
	if w.reversed {
		annotations[settings.KeyOrder] = strconv.Itoa(w.place(z))
	}
	annotations.set(settings.KeyLast, "role=leader", w.leaderPodLast)
	annotations.set(settings.KeySoak, w.soak.String(), w.soak > 0)
	annotations.set(settings.KeyHealthQuery, z.name, w.health)
	annotations.set(settings.KeyBeforeRestartURL, podURL+beforeRestartPath, w.beforeRestart)
	annotations.set(settings.KeyAfterRestartURL, podURL+afterRestartPath, w.afterRestart)
	annotations.set(settings.KeyProgressDeadline, w.deadline.String(), w.deadline > 0)
	if w.closedUntil > 0 {
		clock := func(after time.Duration) string { return w.began.Add(after).UTC().Format("15:04") }
		annotations[settings.KeyWindow] = clock(w.closedUntil) + "-" + clock(w.closedFrom) + " UTC"
	}
}

// zoneSettings are labels or annotations.
type zoneSettings map[string]string

func (s zoneSettings) set(key, value string, wanted bool) {
	if wanted {
		s[key] = value
	}
}

// place is a zone's rank in the order of a rollout.
func (w *world) place(z *zone) int {
	if w.reversed {
		return w.zoneCount - z.index
	}
	return w.rank(z)
}

func (w *world) prepares(z *zone) bool { return z.bad || (w.prepare && z.numbered()) }

func (w *world) delayOf(z *zone) time.Duration {
	if z.mirrors && z.numbered() {
		return w.delay
	}
	return 0
}
