package deadends

import (
	"io"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

const hookURL = "http://pod:8080/hook"

func newWorld(c Case, trace io.Writer) *world {
	w := &world{Case: c, now: began, trace: trace, deadNodes: map[string]group.DeadNode{}, operator: newOperator()}
	w.group = c.rolloutGroup()
	for index := range c.zones {
		set := workload.FromStatefulSet(c.statefulSet(index))
		if w.group != nil {
			set = rolloutgroup.Groups{w.group.Name: w.group}.Apply(set)
		}
		w.sets = append(w.sets, &statefulSet{Workload: *set, index: index})
	}
	if kind := c.budget(); kind != 0 {
		w.budgets = []*zpdb.Budget{budgets[kind][c.options[twoAtOnce]]}
	}
	for _, set := range w.sets {
		for ordinal := range c.served(set.index) {
			w.addPod(set, ordinal, began.Add(-24*time.Hour))
		}
		set.Replicas = c.served(set.index)
		w.operator.readings[set.Name] = group.Reading{Known: true, Replicas: c.target(set.index)}
	}
	if c.options[upscale] == upscaleSeen {
		w.syncLedger()
	}
	for _, set := range w.sets {
		for ordinal := set.Replicas; ordinal < len(c.zones[set.index]); ordinal++ {
			w.addPod(set, ordinal, began)
		}
		set.Replicas = len(c.zones[set.index])
		set.Generation++
		w.touch(set)
	}
	if zone, ordinal, drains := c.drained(); drains {
		w.drain = drain{pod: w.sets[zone].pod(ordinal), calls: podcall.Calls{}}
	}
	if w.group != nil {
		w.setUpGroup()
	}
	return w
}

// addPod adds one of the pods that the case begins with.
func (w *world) addPod(set *statefulSet, ordinal int, created time.Time) {
	start, served := podStart(w.zones[set.index][ordinal]), created.Before(began)
	p := w.newPod(set, ordinal, created)
	p.state, p.behind = start.state(), start.behind()
	set.ordinals[ordinal].hasData = served
	if start.outdated() {
		p.revision = oldRevision
		if w.options.on(failedRelease) && start != 'r' {
			p.revision = failedRevision
		}
	}
	if served && p.state != neverStarted {
		p.transition = began.Add(-10 * time.Second)
	}
	if p.state == lost {
		w.deadNodes[p.node()] = group.DeadNode{Code: reason.NodeSilent, Evidence: "is silent", Since: p.transition}
		if w.options.on(lostTerminating) {
			p.deleted = p.transition
		}
	}
}

// statefulSet returns a zone's object. Its settings go through the operator's own parser.
func (c Case) statefulSet(index int) *appsv1.StatefulSet {
	name := "abc"[index : index+1]
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "prod", Name: name, UID: types.UID("set-" + name), Generation: 1,
			CreationTimestamp: metav1.NewTime(began.Add(-48 * time.Hour)),
			Labels:            c.labels(), Annotations: c.annotations(index),
		},
		Spec: appsv1.StatefulSetSpec{
			ServiceName: "db", PodManagementPolicy: appsv1.ParallelPodManagement,
			UpdateStrategy:       appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}},
		},
		Status: appsv1.StatefulSetStatus{ObservedGeneration: 1, CurrentRevision: oldRevision, UpdateRevision: newRevision},
	}
	if c.options.on(ordered) {
		set.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
	}
	if c.options.on(revisionFinished) && c.zones[index] == strings.ToUpper(c.zones[index]) {
		set.Status.CurrentRevision = newRevision
	}
	return set
}

func (c Case) labels() map[string]string {
	labels := map[string]string{settings.KeyGroup: "db", "app": "db"}
	if c.options.on(prepare) {
		labels[settings.KeyPrepare] = "true"
	}
	if c.options.on(zonePause) {
		labels[settings.KeyZonePause] = "1m"
	} else if c.options.on(leader) {
		labels[settings.KeyZonePause] = "0s"
	}
	return labels
}

func (c Case) annotations(index int) map[string]string {
	annotations := map[string]string{}
	add := func(wanted bool, key, value string) {
		if wanted {
			annotations[key] = value
		}
	}
	on, managed := c.options.on, !c.scaledByHand(index)
	mirrors := managed && !c.follows(index)
	add(mirrors, settings.KeyMirrorName, "count-"+strconv.Itoa(index))
	add(mirrors, settings.KeyMirrorKind, "ReplicaTemplate")
	add(mirrors, settings.KeyMirrorAPIVersion, "rollout-operator.grafana.com/v1")
	add(c.follows(index), settings.KeyLeader, "a")
	add(on(prepare), settings.KeyPreparePath, "prepare")
	add(on(prepare), settings.KeyPreparePort, "8080")
	add(mirrors && on(delay), settings.KeyDelay, "1m")
	add(mirrors && on(delay), settings.KeyDelayURL, hookURL)
	add(managed && on(decommission), settings.KeyDecommissionURL, hookURL)
	add(managed && on(downStep), settings.KeyDownStep, "1")
	add(on(twoAtOnce), settings.KeyMaxUnavailable, "2")
	add(on(afterRestart), settings.KeyAfterRestartURL, hookURL)
	add(on(soak), settings.KeySoak, "1m")
	return annotations
}

// budgets holds each kind of budget, for one pod at once and for two. A data partition may only ever lose one copy.
var budgets = map[uint8][2]*zpdb.Budget{
	zoneBudget:      {newBudget(1, ""), newBudget(2, "")},
	partitionBudget: {newBudget(1, `[a-z]+-(\d+)`), newBudget(1, `[a-z]+-(\d+)`)},
}

func newBudget(pods int, partitions string) *zpdb.Budget {
	b, err := zpdb.Parse("db", &zpdb.Spec{
		MaxUnavailable: &pods, PodNamePartitionRegex: partitions,
		Selector: &zpdb.Selector{MatchLabels: map[string]string{"app": "db"}},
	})
	if err != nil {
		panic(err)
	}
	return b
}
