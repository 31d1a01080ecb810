package bench

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/reason"
	bed "echelon.dev/echelon/test/testbed"
)

func BenchmarkEventsOfZonesThatTakeTurns(b *testing.B) {
	const count = 30
	n := fresh(b)
	ref := n.Template("db", 2)
	var zones bed.Zones
	for i := range count {
		zones = append(zones, n.Zone("db", fmt.Sprint("z", i), 2, bed.Mirror(ref), bed.Prepare("0s")))
	}
	zones.Settled()
	start(n)
	ref.Scale(1)
	bed.AwaitFor(b, 10*time.Minute, "every zone has shrunk", ref.Shows(1))
	time.Sleep(3 * time.Second)
	events := n.Events()
	b.ReportMetric(float64(len(events)), "events")
	isOther := func(e corev1.Event) bool { return e.Reason != string(reason.OtherZoneScalingDown) }
	b.ReportMetric(float64(len(slices.DeleteFunc(events, isOther))), "waits")
}

// BenchmarkTakeOver times a change that is made just as the elected replica is told to stop.
func BenchmarkTakeOver(b *testing.B) {
	n := fresh(b)
	f := newFleet(n, "db", 1)
	elected := start(n, "-leader-elect")
	took := make([]time.Duration, 15)
	for i := range took {
		elected.AwaitLog("this replica is elected")
		next := start(n, "-leader-elect")
		require.NotContains(b, next.Log(), "is elected")
		took[i] = timed(func() {
			elected.Signal(syscall.SIGTERM)
			f.scale(1, 2+i, false)
		})
		elected = next
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "ms")
	b.ReportMetric(slices.Max(took).Seconds()*1000, "longest-ms")
}
