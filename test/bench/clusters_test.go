package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"echelon.dev/echelon/internal/group"
	bed "echelon.dev/echelon/test/testbed"
)

// BenchmarkEvictionOverClusters has three namespaces play clusters that are a round trip of 50 ms apart. The floor is
// the same eviction in a group that stays within its cluster.
func BenchmarkEvictionOverClusters(b *testing.B) {
	const runs, pods = 5, 5
	for place, name := range []string{"InTheFirst", "InAnother"} {
		b.Run(name, func(b *testing.B) {
			n := fresh(b)
			clusters := bed.Connect(n, n.Namespace(b), n.Namespace(b))
			zones, here := clusters.Group("db", pods), clusters[place]
			local := here.Group("local", pods)
			require.NoError(b, here.Budget("local", bed.JSON{"maxUnavailable": 1}))
			for _, c := range clusters {
				require.NoError(b, c.Budget("db", bed.JSON{"maxUnavailable": 1}))
				for _, wire := range c.To {
					wire.Delay(50 * time.Millisecond)
				}
			}
			clusters.Start()
			zones.ListedIn("db")

			admit := func(all bed.Zones, z *bed.Zone) time.Duration {
				return median(runs, func(i int) time.Duration {
					time.Sleep(group.VouchLifetime) // so that the other operators have to be asked again
					all.Settled()
					return timed(func() { require.NoError(b, here.Evict(z.Pod(i))) })
				})
			}
			compare(b, admit(zones, zones[place]), admit(local, local[0]))

			clusters[2].SetReady(zones[2].Pod(0), false)
			time.Sleep(group.VouchLifetime)
			refusal := median(3*runs, func(int) time.Duration {
				return timed(func() {
					require.True(b, apierrors.IsTooManyRequests(here.Evict(zones[place].Pod(0))))
				})
			})
			b.ReportMetric(refusal.Seconds()*1000, "refused-ms")
		})
	}
}
