package bench

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bed "echelon.dev/echelon/test/testbed"
)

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
	operator := startGuarding(n)
	awaitRest(b, operator) // Every pod gets its ready-time.
	compare(b, median(99, func(i int) time.Duration {
		return timed(func() { require.True(b, apierrors.IsTooManyRequests(n.Evict(zones[1].Pod(i)))) })
	}), floor)
}

// storm is what the evictions of a storm have met with.
type storm struct {
	took                []time.Duration
	admitted, undecided int
}

func (s *storm) percentile(p int) time.Duration {
	slices.Sort(s.took)
	return s.took[len(s.took)*p/100]
}

// evictAll asks for the eviction of 500 pods at once, and does so again a second after the last answer, 20 times in
// all. So it also asks for pods that are terminating, absent or Pending.
func evictAll(n *bed.Namespace, zones bed.Zones, dryRun ...string) *storm {
	var mu sync.Mutex
	s := &storm{}
	for range 20 {
		var clients sync.WaitGroup
		for i := range 500 {
			clients.Go(func() {
				var err error
				took := timed(func() { err = n.Evict(zones[i%len(zones)].Pod(i/len(zones)), dryRun...) })
				mu.Lock()
				defer mu.Unlock()
				s.took = append(s.took, took)
				switch {
				case err == nil:
					s.admitted++
				case apierrors.IsNotFound(err):
				case !apierrors.IsTooManyRequests(err) || strings.Contains(err.Error(), "cannot be checked"):
					s.undecided++
					n.T.Logf("undecided: %v", err)
				}
			})
		}
		clients.Wait()
		time.Sleep(time.Second)
	}
	return s
}

// The floor is the same storm as dry runs, with no webhook in the way.
func BenchmarkEvictionStorm(b *testing.B) {
	for _, allowed := range []int{1, 50} {
		b.Run(fmt.Sprint(allowed), func(b *testing.B) {
			n := fresh(b)
			zones := n.Group("db", 167)
			require.NoError(b, n.Budget("db", bed.JSON{"maxUnavailable": allowed}))
			floor := evictAll(n, zones, metav1.DryRunAll)
			operator, observer := startGuarding(n), zones.Observe()
			awaitRest(b, operator)

			cpu := cpuSeconds(operator)
			guarded := evictAll(n, zones)
			compare(b, guarded.percentile(99), floor.percentile(99))
			b.ReportMetric(guarded.percentile(50).Seconds()/floor.percentile(50).Seconds(), "median-x-floor")
			b.ReportMetric(float64(guarded.admitted), "admitted")
			b.ReportMetric(float64(guarded.undecided), "undecided")
			b.ReportMetric(cpuSeconds(operator)-cpu, "cpu-s")
			reportPeak(b, operator)
			damage := observer.Damage()
			require.Equal(b, 1, damage.Zones)
			require.LessOrEqual(b, damage.Pods, allowed)
		})
	}
}
