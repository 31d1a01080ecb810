package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

// untilRolled times a deploy up to the moment when every pod is Ready on it. With a
// wave above zero it deletes the pods itself, and checks nothing first: that is the floor.
func untilRolled(
	n *bed.Namespace, zones bed.Zones, image string, wave int, deletePod func(name string) error,
) time.Duration {
	pods, size := n.Kube.CoreV1().Pods(n.Name), zones[0].Replicas()
	list, err := pods.List(n.T.Context(), metav1.ListOptions{Limit: 1})
	require.NoError(n.T, err)
	options := metav1.ListOptions{ResourceVersion: list.ResourceVersion, TimeoutSeconds: new(int64(600))}
	changes, err := pods.Watch(n.T.Context(), options)
	require.NoError(n.T, err)
	defer changes.Stop()
	return timed(func() {
		zones.Deploy(image)
		if wave > 0 {
			zones.Settled()
		}
		ready, deleted := map[string]bool{}, 0
		for len(ready) < len(zones)*size {
			for ; wave > 0 && deleted-len(ready) < wave && deleted < (len(ready)/size+1)*size; deleted++ {
				require.NoError(n.T, deletePod(zones[deleted/size].Pod(deleted%size)))
			}
			pod, open := (<-changes.ResultChan()).Object.(*corev1.Pod)
			require.True(n.T, open, "the watch ended with %d pods rolled", len(ready))
			if bed.Serving(pod) && pod.Spec.Containers[0].Image == image {
				ready[pod.Name] = true
			}
		}
	})
}

func BenchmarkRollout(b *testing.B) {
	n := fresh(b)
	zones := n.Group("db", 10, bed.Annotation(settings.KeyMaxUnavailable, "2"), func(s *appsv1.StatefulSet) {
		s.Spec.Template.Annotations[bed.AnnotationStartup] = "400ms"
	})
	deletePod := func(name string) error {
		return n.Kube.CoreV1().Pods(n.Name).Delete(b.Context(), name, metav1.DeleteOptions{})
	}
	floor := median(3, func(i int) time.Duration {
		return untilRolled(n, zones, fmt.Sprint("app:floor", i), 2, deletePod)
	})
	operator := start(n)
	compare(b, median(3, func(i int) time.Duration {
		return untilRolled(n, zones, fmt.Sprint("app:v", i+2), 0, nil)
	}), floor)
	b.ReportMetric(15*(400*time.Millisecond+bed.Shutdown).Seconds()*1000, "pods-own-ms")
	profile(b, operator, map[string]string{
		"ledger-read":  "GET.*configmaps",
		"list-sets":    "GET.*statefulsets collection",
		"list-pods":    "GET.*pods collection",
		"ledger-write": "PUT.*configmaps",
		"delete":       "DELETE.*pods",
	})
}

// The webhook on deletes has the API server ask the operator about each pod that the operator deletes.
func BenchmarkLargeGroupRollsDuringADrain(b *testing.B) {
	b.Run("plain", func(b *testing.B) { rollLargeGroup(b, false) })
	b.Run("guard-deletes", func(b *testing.B) { rollLargeGroup(b, true) })
}

func rollLargeGroup(b *testing.B, reviewsDeletes bool) {
	b.Helper()
	const size, wave, drained, limit = 1000, 100, 30, 20 * time.Minute
	n := fresh(b)
	var zones bed.Zones
	for _, name := range []string{"a", "b", "c"} {
		z := n.Zone("db", name, size, bed.Annotation(settings.KeyMaxUnavailable, fmt.Sprint(wave)))
		bed.AwaitFor(b, limit, "the zone is up", func() bool { return z.Get().Status.ReadyReplicas == size })
		zones = append(zones, z)
	}
	if !reviewsDeletes {
		floor := startFloor(b, n)
		b.ReportMetric(untilRolled(n, zones, "app:floor", wave, floor.deletePod).Seconds(), "floor-s")
		b.ReportMetric(floor.end(), "floor-cpu-s")
	}
	require.NoError(b, n.Budget("db", bed.JSON{"maxUnavailable": wave}))
	operator, observer := startGuarding(n), zones.Observe()
	if !reviewsDeletes {
		n.Kubectl("patch", "validatingwebhookconfiguration", n.Name, "-p",
			`{"webhooks": [{"name": "guard-deletes.`+n.Name+`.example.com", "$patch": "delete"}]}`)
	}
	awaitRest(b, operator) // Every pod gets its ready-time.
	cpu := cpuSeconds(operator)

	var drain errgroup.Group
	ledger := 0
	took := timed(func() {
		zones.Deploy("app:v2")
		for i := range drained {
			drain.Go(func() error {
				for {
					if err := n.Evict(zones[2].Pod(i)); !apierrors.IsTooManyRequests(err) {
						return err
					}
					time.Sleep(5 * time.Second) // as kubectl drain does
				}
			})
		}
		bed.AwaitFor(b, limit, "the rollout completes", func() bool {
			time.Sleep(time.Second)
			stored, err := n.Kube.CoreV1().ConfigMaps(n.Name).Get(b.Context(), "echelon-db", metav1.GetOptions{})
			if err == nil {
				ledger = max(ledger, stored.Size())
			}
			for _, z := range zones {
				if s := z.Get(); s.Status.ObservedGeneration < s.Generation || s.Status.CurrentRevision != s.Status.UpdateRevision {
					return false
				}
			}
			return true
		})
		require.NoError(b, drain.Wait())
	})
	damage := observer.Damage()
	require.Equal(b, 1, damage.Zones)
	require.LessOrEqual(b, damage.Pods, wave)
	b.ReportMetric(took.Seconds(), "s")
	awaitRest(b, operator)
	b.ReportMetric(cpuSeconds(operator)-cpu, "cpu-s")
	b.ReportMetric(float64(ledger)/1024, "ledger-KiB")
	reportPeak(b, operator)
}
