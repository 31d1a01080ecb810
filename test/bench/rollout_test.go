package bench

import (
	"fmt"
	"strings"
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
func untilRolled(n *bed.Namespace, zones bed.Zones, image string, wave int) time.Duration {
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
				require.NoError(n.T, pods.Delete(n.T.Context(), zones[deleted/size].Pod(deleted%size), metav1.DeleteOptions{}))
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
	floor := median(3, func(i int) time.Duration { return untilRolled(n, zones, fmt.Sprint("app:floor", i), 2) })
	operator := start(n)
	compare(b, median(3, func(i int) time.Duration { return untilRolled(n, zones, fmt.Sprint("app:v", i+2), 0) }), floor)
	b.ReportMetric(15*(400*time.Millisecond+bed.Shutdown).Seconds()*1000, "pods-own-ms")
	profile(b, operator, map[string]string{
		"ledger-read":  "GET.*configmaps",
		"list-sets":    "GET.*statefulsets collection",
		"list-pods":    "GET.*pods collection",
		"ledger-write": "PUT.*configmaps",
		"delete":       "DELETE.*pods",
	})
}

// The floor is a dry run with no webhook in the way.
func BenchmarkRefusedEviction(b *testing.B) {
	n := fresh(b)
	zones := n.Group("db", 100)
	require.NoError(b, n.Budget("db", bed.JSON{}))
	n.SetReady(zones[0].Pod(0), false)
	time.Sleep(3 * time.Second)
	floor := median(99, func(i int) time.Duration {
		return timed(func() { require.NoError(b, n.Evict(zones[1].Pod(i), metav1.DryRunAll)) })
	})
	startGuarding(n)
	time.Sleep(5 * time.Second) // every pod gets its ready-time
	compare(b, median(99, func(i int) time.Duration {
		return timed(func() { require.True(b, apierrors.IsTooManyRequests(n.Evict(zones[1].Pod(i)))) })
	}), floor)
}

func BenchmarkMemoryBesidePods(b *testing.B) {
	for _, count := range []int{0, 10000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			n := fresh(b)
			args := strings.Fields(strings.Repeat(strings.Repeat("x", 50)+" ", 60))
			spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: bed.ImagePending, Args: args}}}
			var creates errgroup.Group
			creates.SetLimit(8)
			for i := range count {
				creates.Go(func() error {
					name := fmt.Sprint("other-", i)
					meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{appsv1.StatefulSetPodNameLabel: name}}
					pod := &corev1.Pod{Spec: spec, ObjectMeta: meta}
					_, err := n.Kube.CoreV1().Pods(n.Name).Create(b.Context(), pod, metav1.CreateOptions{})
					return err
				})
			}
			require.NoError(b, creates.Wait())
			zones, operator := n.Group("db", 1), start(n)
			untilRolled(n, zones, "app:v2", 0)
			reportPeak(b, operator)
		})
	}
}

func BenchmarkLargeGroupRollsDuringADrain(b *testing.B) {
	const size, wave, drained, limit = 1000, 100, 30, 20 * time.Minute
	n := fresh(b)
	var zones bed.Zones
	for _, name := range []string{"a", "b", "c"} {
		z := n.Zone("db", name, size, bed.Annotation(settings.KeyMaxUnavailable, fmt.Sprint(wave)))
		bed.AwaitFor(b, limit, "the zone is up", func() bool { return z.Get().Status.ReadyReplicas == size })
		zones = append(zones, z)
	}
	require.NoError(b, n.Budget("db", bed.JSON{"maxUnavailable": wave}))
	operator, observer := startGuarding(n), zones.Observe()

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
	b.ReportMetric(cpuSeconds(operator), "cpu-s")
	b.ReportMetric(float64(ledger)/1024, "ledger-KiB")
	reportPeak(b, operator)
}
