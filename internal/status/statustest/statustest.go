// Package statustest builds the groups that the report, the text view and the page are tested on.
package statustest

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/status"
)

// Now is the time of every report.
var Now = time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)

// Ago is a time before Now.
func Ago(d time.Duration) time.Time { return Now.Add(-d) }

// Mirror is the annotations, as keys and values, that make zones follow a ReplicaTemplate.
func Mirror(name string, more ...string) []string {
	return append([]string{group.KeyMirrorKind, "ReplicaTemplate", group.KeyMirrorName, name}, more...)
}

// Zones makes the zones a, b and c, settled for a day. The annotations are keys and values in turn.
func Zones(name string, replicas int32, annotations ...string) (zones []*group.Zone) {
	for _, letter := range []string{"a", "b", "c"} {
		sts := &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: "mimir", Name: name + "-zone-" + letter, UID: types.UID(name + letter),
				Labels: map[string]string{group.KeyGroup: name}, Annotations: map[string]string{}},
			Spec:   appsv1.StatefulSetSpec{Replicas: &replicas, ServiceName: name, UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}},
			Status: appsv1.StatefulSetStatus{Replicas: replicas, CurrentRevision: "v1", UpdateRevision: "v1"},
		}
		for i := 0; i < len(annotations); i += 2 {
			sts.Annotations[annotations[i]] = annotations[i+1]
		}
		z, born := &group.Zone{Set: group.SetOf(sts)}, Ago(24*time.Hour)
		for ordinal := range z.Replicas {
			z.Pods = append(z.Pods, &group.Pod{Namespace: z.Namespace, Name: z.PodName(ordinal), UID: types.UID(z.PodName(ordinal)), Labels: z.Labels,
				Owner: z.UID, Ordinal: ordinal, Revision: "v1", Phase: corev1.PodRunning, Ran: true, Ready: true, Created: born, Started: born, Transition: born})
		}
		zones = append(zones, z)
	}
	return zones
}

// Roll gives every zone a new revision, and puts so many pods of the first zones on it.
func Roll(zones []*group.Zone, updated ...int) {
	for _, z := range zones {
		z.UpdateRevision = "v2"
	}
	for i, count := range updated {
		for _, pod := range zones[i].Pods[:count] {
			pod.Revision = "v2"
		}
	}
}

// Fail has pods turn unready four minutes ago.
func Fail(pods ...*group.Pod) {
	for _, pod := range pods {
		pod.Ready, pod.Transition = false, Ago(4*time.Minute)
	}
}

// Crash has pods crash-loop for four minutes.
func Crash(pods ...*group.Pod) {
	for _, pod := range pods {
		Fail(pod)
		pod.Waiting = "CrashLoopBackOff"
	}
}

// Snapshot has an empty ledger, and references that ask for what the zones have.
func Snapshot(zones []*group.Zone) status.Snapshot {
	s := status.Snapshot{View: &budget.View{Group: group.Group{Key: zones[0].Key(), Zones: zones}}, Readings: map[string]group.Reading{}}
	Ask(s, group.Reading{Known: true, Replicas: zones[0].Replicas})
	return s
}

// Ask sets the reading of every reference.
func Ask(s status.Snapshot, reading group.Reading) {
	for _, z := range s.View.Zones {
		if !z.Mirror.IsZero() {
			s.Readings[z.Name] = reading
		}
	}
}

// Report has a group with a bad release, one in a delayed downscale and a settled one.
func Report() status.Report {
	ingesters := Zones("ingester", 24, Mirror("ingester")...)
	Roll(ingesters, 24, 9)
	Crash(ingesters[1].Pods[8])

	gateways := Snapshot(Zones("store-gateway", 12, Mirror("store-gateway", group.KeyDelay, "1h", group.KeyDelayURL, "http://pod:8080/drain")...))
	Ask(gateways, group.Reading{Known: true, Replicas: 9})
	ends := Now.Add(42 * time.Minute)
	for _, z := range gateways.View.Zones {
		gateways.View.Ledger.Edit(z.Name, func(r *group.Record) { r.Delayed, r.DelayEnds = r.Delayed.With(z.DelayURL, []int{9, 10, 11}), ends })
		note := group.Because(group.DownscaleDelayed, z.Name, "pod/"+z.PodName(11), "pod %s waits out its delay of 1h", z.PodName(11)).Ending(ends)
		note.Since = ends.Add(-time.Hour)
		gateways.View.Ledger.Notes = append(gateways.View.Ledger.Notes, *note)
	}

	compactors := Snapshot(Zones("compactor", 2))
	compactors.View.Ledger.Last = group.Operation{Summary: "rolled out compactor-zone-a, compactor-zone-b, compactor-zone-c", Began: Ago(190 * time.Minute), Ended: Ago(3 * time.Hour)}
	return status.NewReport([]status.Group{Snapshot(ingesters).Assess(Now), gateways.Assess(Now), compactors.Assess(Now)}, Now)
}
