package grouptest

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// NotReadyFor is a running pod that began to fail its probe that long ago.
func NotReadyFor(d time.Duration) PodState {
	return func(pod *corev1.Pod) { pod.Status.Conditions = readiness(corev1.ConditionFalse, Ago(d)) }
}

// CrashingFromTheStart is a new pod in a crash loop, which has never been Ready.
func CrashingFromTheStart(pod *corev1.Pod) {
	Crashing(pod)
	Starting(pod)
}

// Overdue is a pod that is not Ready, and is still terminating that long after its grace period.
func Overdue(d time.Duration) PodState {
	return func(pod *corev1.Pod) {
		NotReady(pod)
		pod.DeletionTimestamp = &metav1.Time{Time: Ago(d)}
	}
}

// Ordered sets the pod management policy OrderedReady.
func (b ZoneBuilder) Ordered() ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement })
}

// WithVolumes adds a volume claim template for each name.
func (b ZoneBuilder) WithVolumes(names ...string) ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) {
		for _, name := range names {
			s.Spec.VolumeClaimTemplates = append(s.Spec.VolumeClaimTemplates,
				corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	})
}

// GoingDownTo records the count that a zone is going down to.
func GoingDownTo(zone string, replicas int) Part {
	return Ledger(func(l *ledger.Ledger) { l.EditTargets(func(targets map[string]int) { targets[zone] = replicas }) })
}

// GivenUp records a person's kubectl echelon forget of a pod, that long ago.
func GivenUp(pod string, ago time.Duration) Part {
	return Recorded(workload.NameOf(pod), func(rec *ledger.Record) {
		rec.EditForgottenPods(func(pods map[int]ledger.Forgotten) {
			pods[workload.OrdinalOf(pod)] = ledger.Forgotten{By: "ana", At: Ago(ago)}
		})
	})
}

// LeftPrepared records that the ordinals from first to end were prepared when they left a zone as it was first built.
func LeftPrepared(zone string, first, end int) Part {
	return Recorded(zone, func(rec *ledger.Record) {
		rec.LeftPrepared = ledger.LeftPrepared{
			Workload: Zone(zone, 0).set.UID, Generation: 1, Ordinals: workload.Span{First: first, End: end},
		}
	})
}

// Futile records that the eviction of a pod was admitted a minute ago, and has had no effect.
func Futile(pod string) Part {
	return Ledger(func(l *ledger.Ledger) { l.NoteFutile(Claim(ledger.Eviction, pod, time.Minute)) })
}
