package bench

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

const groupsPerNamespace = 100

// fill makes a namespace with groups of three zones that mirror a reference. It returns the last group.
func fill(b *testing.B, plane *bed.Plane) (last bed.Zones) {
	b.Helper()
	n := plane.Namespace(b)
	for i := range groupsPerNamespace {
		name := fmt.Sprint("g", i)
		mirror := bed.Mirror(n.Template(name, 1))
		last = bed.Zones{n.Zone(name, "a", 1, mirror), n.Zone(name, "b", 1, mirror), n.Zone(name, "c", 1, mirror)}
	}
	return last
}

// listAll times a client that lists every StatefulSet and pod as client-go's pager does, and keeps nothing.
func listAll(b *testing.B, plane *bed.Plane) time.Duration {
	b.Helper()
	return timed(func() {
		var lists errgroup.Group
		for _, source := range []kube.Source{
			kube.From(plane.Kube.AppsV1().StatefulSets(""), ""), kube.From(plane.Kube.CoreV1().Pods(""), ""),
		} {
			lists.Go(func() error {
				return pager.New(source.List).
					EachListItem(b.Context(), metav1.ListOptions{}, func(runtime.Object) error { return nil })
			})
		}
		require.NoError(b, lists.Wait())
	})
}

// awaitMarked waits until the ledgers list the zones.
func awaitMarked(b *testing.B, zones bed.Zones) {
	b.Helper()
	for _, z := range zones {
		bed.AwaitFor(b, 30*time.Minute, "the zone is marked", func() bool {
			time.Sleep(10 * time.Millisecond)
			return z.Get().Annotations[settings.KeyMarker] != ""
		})
	}
}

// BenchmarkEveryNamespace has one operator serve them all. The floor of one group's change is the same change under
// an operator that serves only that group.
func BenchmarkEveryNamespace(b *testing.B) {
	for _, groups := range []int{1000, 10000} {
		b.Run(strconv.Itoa(groups), func(b *testing.B) {
			home := fresh(b)
			var sample bed.Zones
			for range groups / groupsPerNamespace {
				previous := sample
				sample = append(sample, fill(b, home.Plane)...)
				previous[max(0, len(previous)-3):].Settled() // The StatefulSet controller must not fall behind.
			}
			sample.Settled()
			one := newFleet(home, "one", 1)
			operator := start(home)
			alone := one.latency(2)
			operator.Kill()
			listing := median(3, func(int) time.Duration { return listAll(b, home.Plane) })

			began := time.Now()
			operator = start(home, "-kubernetes.namespace=*")
			b.ReportMetric(time.Since(began).Seconds()/listing.Seconds(), "first-ready-x-list")
			awaitMarked(b, sample)
			awaitRest(b, operator)
			b.ReportMetric(time.Since(began).Seconds(), "first-rest-s")
			b.ReportMetric(requestsWithin(operator, time.Minute), "idle-requests/min")
			compare(b, one.latency(20), alone)
			status, _ := operator.Get("/status.json")
			require.Equal(b, http.StatusOK, status)
			reportPeak(b, operator)

			b.ReportMetric(listing.Seconds(), "list-s")
			b.ReportMetric(timed(operator.Restart).Seconds()/listing.Seconds(), "ready-x-list")
			b.ReportMetric(timed(func() { one.scale(1, 40, false) }).Seconds(), "change-at-start-s")
			b.ReportMetric(timed(func() { awaitRest(b, operator) }).Seconds(), "rest-s")
			b.ReportMetric(memoryMiB(b, operator.PID(), "VmHWM"), "restart-peak-MiB")
		})
	}
}
