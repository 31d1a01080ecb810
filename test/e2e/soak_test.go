package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

var soakFor = flag.Duration("soak", 15*time.Second, "how long TestSoak causes trouble")

// soak is a group under rollouts, drains and scaling, on a control plane of its own.
type soak struct {
	t         *testing.T
	n         *bed.Namespace
	ref       *bed.Reference
	zones     bed.Zones
	operators []*bed.Operator
	observer  *bed.Observer

	// api is held for writing while the API server is away, so that the test's own requests wait.
	api             sync.RWMutex
	image           string
	replicas        int
	deploys, drains atomic.Int32
	faults          map[string]int
}

const soakBase = 3 // the ordinals that never leave

func TestSoak(t *testing.T) {
	t.Parallel()
	// Without a watch cache, the observer's watch can resume after a restart and so misses nothing.
	own := bed.StartPlane(t, "--watch-cache-sizes=pods#0")
	own.Binary = plane.Binary
	s := &soak{t: t, n: own.Namespace(t), image: "app:v1", replicas: soakBase, faults: map[string]int{}}
	s.ref = s.n.Template("db", soakBase)
	s.zones = s.n.Group("db", soakBase, bed.Mirror(s.ref), bed.Delay("1s"), bed.Prepare("1s"),
		bed.Annotation(settings.KeyMaxUnavailable, "2"))
	require.NoError(t, s.n.Budget("db", bed.JSON{"maxUnavailable": 2}))
	flags, ca := s.n.CertificateFlags()
	flags = append(flags, "-leader-elect")
	s.operators = []*bed.Operator{s.n.Start(flags...), s.n.Start(flags...)}
	s.n.Admit(ca, s.operators...)
	s.observer = s.zones.Observe()

	// The first replica is spared after the first third, so that a leak would show in it.
	s.round(*soakFor/3, s.operators)
	s.round(*soakFor/3, s.operators[1:])
	goroutines, heap := footprint(s.operators[0])
	s.round(*soakFor/3, s.operators[1:])
	laterGoroutines, laterHeap := footprint(s.operators[0])

	t.Logf("%d deploys, %d drains, %d pods down, faults %v; goroutines %.0f to %.0f, heap %.1f to %.1f MiB",
		s.deploys.Load(), s.drains.Load(), len(s.observer.Damage().Order), s.faults,
		goroutines, laterGoroutines, heap, laterHeap)
	require.LessOrEqual(t, laterGoroutines, goroutines+25, "leading takes a few more than standing by")
	require.LessOrEqual(t, laterHeap, heap+4)
}

func footprint(operator *bed.Operator) (goroutines, heapMiB float64) {
	operator.Get("/debug/pprof/heap?gc=1")
	return operator.Metric("go_goroutines"), operator.Metric("go_memstats_heap_alloc_bytes") / (1 << 20)
}

// round causes trouble for a while, and then requires the group to recover by itself.
func (s *soak) round(period time.Duration, killable []*bed.Operator) {
	end := time.Now().Add(period)
	var work sync.WaitGroup
	every := func(pause time.Duration, act func()) {
		work.Go(func() {
			for act(); time.Until(end) > 0; act() {
				time.Sleep(min(time.Until(end), pause/2+rand.N(pause))) //nolint:gosec // real timing cannot be replayed anyway
			}
		})
	}
	every(25*time.Second, s.deploy)
	every(12*time.Second, s.scale)
	every(10*time.Second, s.drain)
	every(10*time.Second, func() { s.fault(killable) })
	work.Wait()

	bed.AwaitFor(s.t, 5*time.Minute, "the group converges", func() bool {
		require.LessOrEqual(s.t, s.observer.Damage().Zones, 1, "%v", s.observer.Damage().Order)
		return s.zones.At(s.replicas)() && s.zones.On(s.image)() && s.ref.Shows(s.replicas)() && s.nonePrepared()
	})
	s.zones.Settled()
	requireWithin(s.t, s.observer, 2)
}

func (s *soak) nonePrepared() bool {
	for _, z := range s.zones {
		for ordinal := range s.replicas {
			for _, path := range []string{bed.PathDelay, bed.PathShutdown} {
				// The sample application remembers by name, where a real one forgets with its pod.
				pod := s.n.Pod(z.Pod(ordinal))
				if pod == nil || s.n.App.Since(pod.Name, path).After(pod.CreationTimestamp.Add(time.Second)) {
					return false
				}
			}
		}
	}
	return true
}

// persist repeats a request, which fails while no replica answers the webhooks.
func (s *soak) persist(what string, request func() error) {
	assert.Eventually(s.t, func() bool {
		s.api.RLock()
		defer s.api.RUnlock()
		return request() == nil
	}, 3*time.Minute, 200*time.Millisecond, what)
}

func (s *soak) deploy() {
	s.image = fmt.Sprint("app:r", s.deploys.Add(1))
	for _, z := range s.zones {
		s.persist("a deploy", func() error {
			return z.Patch(bed.Nested("spec.template.spec.containers", []bed.JSON{{"name": "app", "image": s.image}}))
		})
	}
}

func (s *soak) scale() {
	s.replicas = 2*soakBase + 1 - s.replicas
	s.persist("a change of the reference", func() error {
		return s.ref.Patch(bed.Nested("spec.replicas", s.replicas), "scale")
	})
}

// drain starts again if it ends on an error other than 429, as it does while the API server or both replicas are away.
func (s *soak) drain() {
	zone := string('a' + s.drains.Add(1)%3)
	assert.Eventually(s.t, func() bool {
		return drain(s.n, zone, "--pod-selector=apps.kubernetes.io/pod-index in (0,1,2)") == nil
	}, 8*time.Minute, time.Second, "the drain of %s finishes", zone)
}

func (s *soak) fault(killable []*bed.Operator) {
	turn := 0
	for _, n := range s.faults {
		turn += n
	}
	switch kind := []string{"kill", "errors", "restart", "kill", "errors", "frozen watches"}[turn%6]; kind {
	case "kill":
		victim := killable[s.faults[kind]%len(killable)]
		victim.Kill()
		victim.Launch()
		victim.AwaitReady()
		s.faults[kind]++
	case "restart":
		s.api.Lock()
		defer s.api.Unlock()
		s.n.RestartAPIServer()
		s.faults[kind]++
	default:
		for _, operator := range s.operators {
			if kind == "errors" {
				operator.Inject(func(bed.Request) bed.Fault {
					return []bed.Fault{bed.Refuse, bed.LoseReply, bed.Deliver, bed.Deliver}[rand.N(4)] //nolint:gosec // as above
				})
				defer operator.Inject(nil)
			} else {
				defer operator.FreezeWatches()()
			}
		}
		time.Sleep(3 * time.Second)
		s.faults[kind]++
	}
}
