package simulation

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

const (
	namespace = "default"
	// neighbour names the bad neighbour, and its group.
	neighbour = "neighbour"
)

// objects is what the API server stores.
type objects struct {
	version    int // the last resourceVersion
	revisions  revision
	templates  map[revision]podTemplate
	zones      []*zone
	reference  reference
	configMaps map[string]configMap
	// backups holds every version that each ConfigMap has had.
	backups map[string][]configMap
	nodes   []*node
	// groupObject is the RolloutGroup, if the scenario has one.
	groupObject rolloutgroup.Object
}

// zone is a workload through all its versions.
type zone struct {
	// group stays the same through a rename, as the zones still hold copies of each other's data.
	name, group string
	kind        kind
	site        *site
	index       int
	mirrors     bool
	probed      bool // its pods have a readiness probe
	ordered     bool // podManagementPolicy is OrderedReady
	leader      *zone
	minReady    time.Duration
	updates     updateRules
	// bad marks the neighbour, whose trouble must not affect the other groups. No budget covers it.
	bad bool
	// inBudget means that it has the label which the budget selects.
	inBudget bool
	// growsTemplate means that it has the annotation grow-volumes.
	growsTemplate bool

	set      *set
	slots    []*slot
	syncing  bool
	selector zoneSettings
	// retired means that it is deleted for good, and that a person has said so.
	retired bool
	// beganUnhealthy means that it was created on an unhealthy revision while the ledger had no record of it.
	beganUnhealthy bool

	wishes
	zoneRecord
}

func (z *zone) key() group.Key {
	return group.Key{Namespace: namespace, Name: cmp.Or(z.set.labels[settings.KeyGroup], z.group)}
}

func (z *zone) managed() bool { return z.mirrors || z.leader != nil }

// revision counts pod templates.
// The pods of a negative one crash, and those of one above unhealthyBase turn Ready and fail the health query.
type revision int

const unhealthyBase revision = 100

func (r revision) crashes() bool { return r < 0 }

func (r revision) unhealthy() bool { return r > unhealthyBase }

func (r revision) bad() bool { return r.crashes() || r.unhealthy() }

func (r revision) String() string { return "rev" + strconv.Itoa(int(r)) }

// set is one version of a StatefulSet. It never changes. A workload of another kind has one too.
type set struct {
	zone       *zone
	version    int
	generation int64
	uid        types.UID
	created    time.Time
	// deleting is set while its pods are being orphaned.
	// A set that is gone stands for the manifest, with the size that it had.
	deleting, gone bool

	labels, annotations zoneSettings
	marker              string

	ordinals
	template      revision
	paused        bool
	force         *int
	lastDownscale time.Time
	promoted      time.Time
	desired       string // the annotation desired-replicas
	forget        settings.Forget
	// desiredReserved is the annotation desired-reserve-ordinals.
	desiredReserved string
	// templateSize is the size in the claim template, and volumeSize the one in the annotation. Either may be zero.
	templateSize, volumeSize gibibytes
	// contested means that a person was the last to set the replicas.
	contested bool

	status setStatus

	rendered *appsv1.StatefulSet
	trimmed  *workload.Workload
}

type setStatus struct {
	observed        int64
	replicas, ready int
	current, update revision
}

// slot is an ordinal of a zone, with its volume, through all its pods.
type slot struct {
	zone    *zone
	ordinal int
	name    string
	node    *node
	pod     *pod // nil while there is none
	// stopped is the pod that was there when the node lost power, until the kubelet is back.
	stopped *pod
	kubelet kubeletWork
	claim   *claim // nil until its first pod, and in a scenario without volumes
	app     app
	cleaned bool // some pod of it has finished a cleanup

	member
	slotRecord
	volumeRecord
}

func (s *slot) wanted() bool { return s.zone.numbered() && s.zone.set.has(s.ordinal) }

// holds reports whether a pod still exists, in any version.
func (s *slot) holds(p *pod) bool { return s.pod != nil && s.pod.uid == p.uid }

type phase int

const (
	pending phase = iota
	running
	crashLooping
)

// pod is one version of a pod. It never changes.
type pod struct {
	slot     *slot
	uid      types.UID
	owner    types.UID // empty for an orphan
	version  int
	revision revision
	created  time.Time
	node     *node // nil until it is scheduled

	phase       phase
	ready       bool
	transition  time.Time
	terminating bool
	deleted     time.Time
	readyTime   time.Time // the annotation
	podContent

	trimmed *workload.Pod
}

func (pod *pod) up() bool { return pod != nil && pod.ready && !pod.terminating }

// name is that of the pod's slot. A pod of a Deployment adds something of its own.
func (pod *pod) name() string {
	if pod.slot.zone.numbered() {
		return pod.slot.name
	}
	return pod.slot.name + "-" + string(pod.uid)
}

// address stands for the pod's IP. It starts with the name of its slot.
func (pod *pod) address() string { return pod.slot.name + "." + string(pod.uid) }

func (w *world) slots(yield func(*slot) bool) {
	for _, z := range w.zones {
		for _, s := range z.slots {
			if !yield(s) {
				return
			}
		}
	}
}

func (w *world) zoneNamed(name string) *zone {
	for _, z := range w.zones {
		if z.name == name || z.id() == name {
			return z
		}
	}
	panic("no zone is called " + name)
}

func (w *world) slotNamed(name string) *slot {
	for s := range w.slots {
		if s.name == name || (!s.zone.numbered() && strings.HasPrefix(name, s.name+"-")) {
			return s
		}
	}
	panic("no pod can be called " + name)
}

// populate makes a cluster that is fully available and at rest.
func (w *world) populate() {
	w.backups = map[string][]configMap{}
	w.configMaps = map[string]configMap{}
	w.reference = reference{replicas: w.size * w.perRow()}
	w.addSites()
	w.askedSize, w.largestAsked = firstSize, firstSize
	w.revisions, w.templates = 1, map[revision]podTemplate{1: firstTemplate}
	for i, name := range []string{"zone-a", "zone-b", "zone-c", "zone-d"}[:w.zoneCount] {
		z := &zone{name: name, group: "main", kind: w.kinds[i], mirrors: w.scaling != byHand}
		if w.layout == twoGroups && i == w.zoneCount-1 {
			z.group = "other"
		} else if w.scaling == following && i > 0 {
			z.mirrors, z.leader = false, w.zones[i-1]
		}
		w.addZone(z)
	}
	if w.layout == badNeighbour {
		w.addZone(&zone{name: neighbour, group: neighbour, mirrors: true, bad: true})
	}
	if w.rolloutGroup {
		w.createRolloutGroup()
		w.moveLeader()
	}
	w.observeTargets()
}

func (w *world) addZone(z *zone) {
	z.index, z.wish = len(w.zones), w.size
	z.site = w.sites[w.homes[z.index]]
	w.zones = append(w.zones, z)
	past := w.now.Add(-time.Hour)
	z.set = &set{
		zone: z, version: w.nextVersion(), generation: 1, uid: types.UID(z.name), created: past,
		ordinals: ordinals{w.size, w.firstReserved[z.index]}, template: 1,
		status: setStatus{observed: 1, replicas: w.size, ready: w.size, current: 1, update: 1},
	}
	w.describe(z)
	z.slots = make([]*slot, maxPods)
	if w.mixed() {
		z.slots = make([]*slot, maxOrdinals)
	}
	for ordinal := range z.slots {
		s := &slot{zone: z, ordinal: ordinal, name: z.name + "-" + strconv.Itoa(ordinal), node: w.nodeFor(z, ordinal)}
		z.slots[ordinal] = s
		s.claims.record(past, nil)
		if w.rolloutGroup {
			w.labelNode(s)
		}
		if z.set.has(ordinal) {
			s.pod = &pod{
				slot: s, uid: w.nextUID(), owner: z.set.uid, version: w.version, revision: 1, created: past,
				node: s.node, phase: running, ready: true, transition: past, readyTime: past,
			}
			w.fillPod(s.pod)
			w.createClaim(s.pod)
			s.app.dataSince, s.wasWanted = past, true
			s.voter, s.readySince = true, past
			w.observePlacement(s)
		}
	}
	w.observeZone(z)
}

func (w *world) nextVersion() int {
	w.version++
	return w.version
}

func (w *world) nextUID() types.UID { return types.UID("uid" + strconv.Itoa(w.nextVersion())) }

// editSet stores a new version of a StatefulSet.
func (w *world) editSet(z *zone, edit func(*set)) {
	old, next := z.set, *z.set
	edit(&next)
	if next.uid == old.uid && (next.ordinals != old.ordinals || next.template != old.template) {
		next.generation++
		w.syncSoon(z)
	}
	next.version, next.rendered, next.trimmed = w.nextVersion(), nil, nil
	z.set = &next
	for _, proc := range w.processes {
		if cache, watches := proc.viewOf(z.site); !next.gone {
			watches.of(z.kind).send(func() { cache.PutWorkload(next.trim(proc.skew)) })
		}
	}
	for _, s := range z.slots {
		w.observe(s)
	}
	w.observeZone(z)
	w.observeTargets()
}

// editPod stores a new version of a slot's pod.
func (w *world) editPod(s *slot, what string, edit func(*pod)) {
	next := *s.pod
	edit(&next)
	if next.ready != s.pod.ready {
		next.transition = w.now
	}
	w.putPod(s, what, &next)
}

func (w *world) putPod(s *slot, what string, next *pod) {
	next.version, next.trimmed = w.nextVersion(), nil
	s.pod = next
	if next.ready && s.app.dataSince.IsZero() {
		s.app.dataSince = w.now
	}
	for _, proc := range w.processes {
		cache, watches := proc.viewOf(s.zone.site)
		watches.pods.send(func() { cache.PutPod(next.trim(proc.skew)) })
	}
	w.podChanged(s, what)
}

func (w *world) removePod(s *slot) {
	last := s.pod
	s.pod = nil
	for _, proc := range w.processes {
		cache, watches := proc.viewOf(s.zone.site)
		watches.pods.send(func() { cache.RemovePod(last.trim(proc.skew)) })
	}
	w.podChanged(s, "is gone")
}

func (w *world) podChanged(s *slot, what string) {
	w.note(s.name, what, "")
	if w.rolloutGroup {
		w.memberChanged(s)
	}
	w.observe(s)
	w.observeZone(s.zone)
	w.syncSoon(s.zone)
}
