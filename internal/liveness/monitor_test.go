package liveness

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

// zoneOn has two pods with a probe, both on the node that is named after the zone.
func zoneOn(name string) gt.ZoneBuilder {
	return gt.Zone(name, 2).Pods(gt.OnNode("n"+name),
		gt.Probed(corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}}))
}

var (
	a, b, c        = zoneOn("a"), zoneOn("b"), zoneOn("c")
	bIsUnreachable = map[string]reason.Code{"nb": reason.PodUnreachable}
)

// network is a Monitor whose probes and Leases are simulated.
type network struct {
	*Monitor
	t     *testing.T
	given gt.Given

	mu sync.Mutex
	// cut holds the nodes whose pods let a probe time out.
	cut map[string]bool
	// lease answers for every node.
	lease     func() (time.Time, error)
	probed    []string
	announced []string
	woken     int
}

func renewing() (time.Time, error) { return time.Now().Truncate(10 * time.Second), nil }

func notRenewed() (time.Time, error) { return gt.Now, nil }

func noLease() (time.Time, error) { return time.Time{}, nil }

func onNetwork(t *testing.T, given gt.Given) *network {
	t.Helper()
	gt.StartClock()
	n := &network{t: t, given: given, cut: map[string]bool{}, lease: notRenewed}
	n.Monitor = &Monitor{
		Leases: NewLeases(func([]string) {}), Probe: n.answer,
		Renewal: func(context.Context, string) (renewed time.Time, err error) {
			n.locked(func() { renewed, err = n.lease() })
			return renewed, err
		},
		Changed:  func(group.Key) { n.locked(func() { n.woken++ }) },
		Announce: func(_ *workload.Workload, r *reason.Reason) { n.announced = append(n.announced, gt.Brief(r)) },
		Go:       func(work func(context.Context)) { go work(t.Context()) },
	}
	return n
}

func (n *network) locked(work func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	work()
}

func (n *network) answer(ctx context.Context, pod *workload.Pod) error {
	var cut bool
	n.locked(func() {
		n.probed = append(n.probed, pod.Name)
		cut = n.cut[pod.Node]
	})
	if cut {
		<-ctx.Done()
	}
	return ctx.Err()
}

// takeProbed returns the pods that were probed since it was last called.
func (n *network) takeProbed() (pods []string) {
	n.locked(func() { pods, n.probed = slices.Sorted(slices.Values(n.probed)), nil })
	return pods
}

func (n *network) snapshot() *group.Snapshot {
	snap := n.given.Snapshot()
	n.Observe(snap)
	return snap
}

// verify checks a decision that takes a-0 down.
func (n *network) verify() bool {
	n.t.Helper()
	snap := n.snapshot()
	budget.Claim(snap, budget.Admitted(snap.Find("a-0")), time.Now())
	verified, err := n.Verify(n.t.Context(), snap)
	require.NoError(n.t, err)
	return verified
}

// cutOff makes the node nb fail a verification.
func (n *network) cutOff(lease func() (time.Time, error)) {
	n.t.Helper()
	n.locked(func() {
		n.cut["nb"] = true
		n.lease = lease
	})
	require.False(n.t, n.verify())
	require.Equal(n.t, bIsUnreachable, deadNodes(n.snapshot()))
}

func TestWhichPodsAreProbedBeforeOneGoesDown(t *testing.T) {
	unprobed := gt.Probed(corev1.ProbeHandler{Exec: &corev1.ExecAction{}})
	for name, tc := range map[string]struct {
		given gt.Given
		want  []string
	}{
		"one pod that stays on each node": {
			gt.Given{a, b, c.Pod(1, gt.OnNode("nd"))}, []string{"a-1", "b-0", "c-0", "c-1"}},
		"one pod for a node that zones share": {
			gt.Given{a, b.Pods(gt.OnNode("na"))}, []string{"a-1"}},
		"no pod that is not Ready": {
			gt.Given{a, b.Pod(0, gt.NotReady)}, []string{"a-1", "b-1"}},
		"no pod that is terminating": {
			gt.Given{a, b.Pods(gt.Terminating)}, []string{"a-1"}},
		"no pod that is scaled away": {
			gt.Given{a, b.Resized(0)}, []string{"a-1"}},
		"no pod whose probe is a command": {
			gt.Given{a, b.Pod(0, unprobed), c.Pods(unprobed)}, []string{"a-1", "b-1"}},
		"the orphans of a deleted zone": {
			gt.Given{a, b.Pods(gt.Orphaned).Deleted(0)}, []string{"a-1", "b-0"}},
		"another group's pods under the same budget": {
			gt.Given{a, b.InGroup("other"), gt.ZoneBudget(1)}, []string{"a-1", "b-0"}},
		"no pod if the one to take down is already down": {
			gt.Given{a.Pod(0, gt.NotReady), b}, nil},
		"no pod if one zone turns the probe off": {
			gt.Given{a, b.Annotate(settings.KeyVerifyPeers, "false")}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := onNetwork(t, tc.given)
				require.True(t, n.verify())
				require.Equal(t, tc.want, n.takeProbed())
			})
		})
	}
}

func TestAMonitorWithoutAProbeTrustsReadyAsInShadowMode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		n.Probe = nil
		n.cut["nb"] = true
		require.True(t, n.verify())
	})
}

func TestASilentNodeIsNotProbedAndCountsWithProbesOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		n.Leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", time.Minute)})
		require.True(t, n.verify())
		require.Equal(t, []string{"a-1"}, n.takeProbed())
		n.given = gt.Given{a.Annotate(settings.KeyVerifyPeers, "false"), b}
		require.Equal(t, bIsSilent, deadNodes(n.snapshot()))
	})
}

func TestAnAnswerIsValidForASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		for _, step := range []struct {
			after  time.Duration
			probes int
		}{{0, 2}, {time.Second - 1, 0}, {1, 2}} {
			gt.Advance(step.after)
			require.True(t, n.verify())
			require.Len(t, n.takeProbed(), step.probes)
		}
	})
}

func TestProbesThatHangCostOneShortTimeoutTogether(t *testing.T) {
	longTimeout := func(pod *corev1.Pod) { pod.Spec.Containers[0].ReadinessProbe.TimeoutSeconds = 60 }
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b.Pods(longTimeout), c.Pods(longTimeout)})
		n.cut["nb"], n.cut["nc"] = true, true
		require.False(t, n.verify())
		require.Equal(t, MaxProbeTime, time.Since(gt.Now))
		require.Len(t, deadNodes(n.snapshot()), 2)
	})
}

func TestARequestThatIsCancelledBlamesNoNodeAndVerifiesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		snap := n.snapshot()
		budget.Claim(snap, budget.Admitted(snap.Find("a-0")), gt.Now)
		verified, err := n.Verify(ctx, snap)
		require.ErrorIs(t, err, context.Canceled)
		require.False(t, verified)
		require.Empty(t, deadNodes(n.snapshot()))
	})
}

func TestAProbeThatPanicsIsNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a.Missing(1), b})
		n.Probe = func(context.Context, *workload.Pod) error { panic("nil map") }
		require.False(t, n.verify())
		require.Equal(t, bIsUnreachable, deadNodes(n.snapshot()))
	})
}

func TestAPodThatDoesNotAnswerIsDownForAsLongAsItsLeaseIsNotRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		n.cutOff(notRenewed)
		gt.Advance(10 * time.Minute)
		require.Equal(t, bIsUnreachable, deadNodes(n.snapshot()))
		require.Contains(t, n.snapshot().Liveness.Dead["nb"].Evidence, "pod b-0")
		require.Empty(t, n.announced)
	})
}

func TestAPodThatAnswersAgainIsUpAndWakesItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		n.cutOff(notRenewed)
		n.locked(func() {
			n.cut["nb"] = false
			n.woken = 0
		})
		gt.Advance(5 * time.Second)
		require.Positive(t, n.woken)
		require.Zero(t, n.snapshot().Liveness)
		require.Empty(t, n.announced)
	})
}

func TestWhatEndsTheProbesOfAPodThatDoesNotAnswer(t *testing.T) {
	for name, change := range map[string]func(*network){
		"the pod turns not Ready":   func(n *network) { n.given = gt.Given{a, b.Pods(gt.NotReady)} },
		"the pod is replaced":       func(n *network) { n.given = gt.Given{a, b.Pods(gt.Replaced)} },
		"the pod is gone":           func(n *network) { n.given = gt.Given{a, b.Missing(0, 1)} },
		"the probes are turned off": func(n *network) { n.given = gt.Given{a.Annotate(settings.KeyVerifyPeers, "false"), b} },
		"the group is gone":         func(n *network) { n.Forget(n.given.Snapshot().Key) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := onNetwork(t, gt.Given{a, b})
				n.cutOff(renewing)
				change(n)
				require.Zero(t, n.snapshot().Liveness)
				gt.Advance(5 * time.Second)
				n.takeProbed()
				gt.Advance(time.Hour)
				require.Empty(t, n.takeProbed())
				require.Zero(t, n.snapshot().Liveness)
				require.Empty(t, n.announced)
			})
		})
	}
}

func TestACacheThatIsBehindDoesNotClearAPodThatDoesNotAnswer(t *testing.T) {
	version := func(v string) gt.PodState { return func(pod *corev1.Pod) { pod.ResourceVersion = v } }
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b.Pods(version("20"))})
		n.cutOff(notRenewed)
		n.given = gt.Given{a, b.Pods(version("19"), gt.NotReady)}
		require.Equal(t, bIsUnreachable, deadNodes(n.snapshot()))
	})
}

func TestAPodThatStaysReadyOnALivingNodeShowsThatProbesAreBlocked(t *testing.T) {
	for name, tc := range map[string]struct {
		lease func() (time.Time, error)
		after time.Duration
	}{
		"5 s after its Lease is renewed": {renewing, 15 * time.Second},
		"after 90 s without a Lease":     {noLease, 90 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := onNetwork(t, gt.Given{a, b})
				n.cutOff(tc.lease)
				gt.Advance(tc.after - 2*time.Second)
				require.Equal(t, bIsUnreachable, deadNodes(n.snapshot()))
				gt.Advance(6 * time.Second)
				require.Empty(t, deadNodes(n.snapshot()))
				require.True(t, n.snapshot().Liveness.Blocked[0].Advisory)

				for range 3 {
					began := time.Now()
					require.True(t, n.verify())
					require.Zero(t, time.Since(began), "no probe in that zone is waited for")
					gt.Advance(time.Minute)
				}
				require.Equal(t, []string{"ProbesBlocked statefulset/b"}, n.announced)
			})
		})
	}
}

func TestBlockedProbesAreSkippedOnlyInTheirZoneAndOnlyUntilOneIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b, c})
		n.cutOff(renewing)
		gt.Advance(20 * time.Second)
		n.locked(func() { n.cut["nc"] = true })
		require.False(t, n.verify())
		require.Equal(t, map[string]reason.Code{"nc": reason.PodUnreachable}, deadNodes(n.snapshot()))

		n.locked(func() { clear(n.cut) })
		gt.Advance(5 * time.Second)
		require.True(t, n.verify())
		gt.Advance(time.Second)
		require.Zero(t, n.snapshot().Liveness)
		n.cutOff(notRenewed)
	})
}

func TestTheFirstRenewalOfANodeThatWasAwayDoesNotShowThatProbesAreBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		n.cutOff(notRenewed)
		gt.Advance(30 * time.Second)
		n.locked(func() { n.lease = renewing })
		gt.Advance(5 * time.Second)
		require.Equal(t, bIsUnreachable, deadNodes(n.snapshot()), "its kubelet has yet to report that the pods have stopped")
	})
}

func TestWhatOneGroupFindsDoesNotCountInAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		n.cutOff(notRenewed)
		n.given = gt.Given{b.InGroup("other")}
		require.Zero(t, n.snapshot().Liveness, "a network policy may keep Echelon from only some of a node's pods")
	})
}

func TestAPodThatDoesNotAnswerIsDownFor90SecondsIfEveryReadOfItsLeaseFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := onNetwork(t, gt.Given{a, b})
		n.cutOff(func() (time.Time, error) { return time.Time{}, gt.ErrBroken })
		gt.Advance(2 * time.Minute)
		require.Empty(t, deadNodes(n.snapshot()))
	})
}
