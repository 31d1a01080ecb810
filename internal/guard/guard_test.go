package guard_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/liveness"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	a, b, c     = gt.Zone("a", 3), gt.Zone("b", 3), gt.Zone("c", 3)
	db, renamed = ct.Key(gt.Group), ct.Key("renamed")
)

// operator is a Guard on a cluster in memory.
type operator struct {
	*guard.Guard
	podcall.Pods // The guard calls only Prepare and Cancel.
	t            *testing.T
	cluster      *ct.Cluster
	// reply gives the outcome of a request, such as "POST a-2". If it is nil, every request succeeds.
	reply func(request string) error

	mu    sync.Mutex
	calls []string
}

// newOperator returns an operator that has already written the ledger of the group db.
func newOperator(t *testing.T, zones []gt.ZoneBuilder) *operator {
	t.Helper()
	gt.StartClock()
	o := &operator{t: t, cluster: ct.New(func(group.Key) {}, zones...)}
	o.restart()
	o.sync(db)
	return o
}

// restart simulates a restart of the operator, which loses its cached ledgers.
func (o *operator) restart() {
	o.Guard = &guard.Guard{
		Cluster: o.cluster, Ledgers: o.cluster.NewStore(), Writer: o, Calls: podcall.Engine{Pods: o},
		Changed: func(group.Key) {},
	}
}

func (o *operator) Prepare(_ context.Context, w *workload.Workload, ordinal int, _ string) error {
	return o.note("POST " + w.PodName(ordinal))
}

func (o *operator) Cancel(_ context.Context, w *workload.Workload, ordinal int, _ string) error {
	return o.note("DELETE " + w.PodName(ordinal))
}

func (o *operator) DeletePod(_ context.Context, pod *workload.Pod) error {
	return o.note("delete " + pod.Name)
}

func (o *operator) SetOrdinals(_ context.Context, w *workload.Workload, next workload.Ordinals, _ bool) error {
	return o.note(fmt.Sprintf("scale %s to %d", w.Name, next.Replicas))
}

func (o *operator) UpdatePod(_ context.Context, _ *workload.Workload, pod *workload.Pod, mayDisrupt bool) error {
	return o.note(fmt.Sprintf("update %s, may disrupt: %t", pod.Name, mayDisrupt))
}

func (o *operator) FinishUpdate(_ context.Context, _ *workload.Workload, pod *workload.Pod) error {
	return o.note("finish " + pod.Name)
}

func (o *operator) note(call string) error {
	o.mu.Lock()
	o.calls = append(o.calls, call)
	o.mu.Unlock()
	if o.reply == nil {
		return nil
	}
	return o.reply(call)
}

// edit changes a group's ledger and writes the markers, as a reconcile does. It returns the stored ledger.
func (o *operator) edit(key group.Key, parts ...gt.Part) ledger.Ledger {
	o.t.Helper()
	_, err := o.Transact(o.t.Context(), guard.Transaction{Key: key, Decide: func(snap *group.Snapshot, _ time.Time) error {
		snap.Ledger = gt.Given{gt.Ledger(func(l *ledger.Ledger) { *l = snap.Ledger }), gt.Given(parts)}.Snapshot().Ledger
		return nil
	}})
	require.NoError(o.t, err)
	snap := o.Peek(key)
	for _, z := range snap.Zones {
		if marker, due := snap.PendingMarker(z); due {
			require.NoError(o.t, o.cluster.WriteMarker(o.t.Context(), z.Workload, marker))
		}
	}
	return o.cluster.Ledger(o.t, key)
}

func (o *operator) sync(key group.Key) ledger.Ledger {
	o.t.Helper()
	return o.edit(key)
}

// restartPod asks for a restart, which needs no budget, and returns the refusal.
func (o *operator) restartPod(key group.Key, name string) string {
	o.t.Helper()
	return o.restartPodIn(guard.Transaction{Key: key}, name)
}

func (o *operator) restartPodIn(tx guard.Transaction, name string) string {
	o.t.Helper()
	var refusal *reason.Reason
	_, _, err := o.Disrupt(o.t.Context(), tx,
		func(snap *group.Snapshot, now time.Time) (wave []group.Disruption, _ error) {
			_, pod := snap.Find(name)
			wave, refusal = rollout.Request(snap, []*workload.Pod{pod}, now)
			return wave, nil
		})
	require.NoError(o.t, err)
	return gt.Brief(refusal)
}

func (o *operator) evict(pod string) string {
	return gt.Brief(o.Evict(o.t.Context(), db, pod, false).Refusal)
}

func (o *operator) downscale(key group.Key, zone string) error {
	return o.AdmitDownscale(o.t.Context(), o.request(key, zone, 2))
}

func (o *operator) request(key group.Key, zone string, to int) guard.DownscaleRequest {
	w := o.cluster.Workload(gt.Namespace, zone)
	return guard.DownscaleRequest{Key: key, Zone: zone, UID: w.UID, From: w.Replicas, Downscale: budget.Downscale{To: to}}
}

func decideNothing(*group.Snapshot, time.Time) error { return nil }

func TestADeletedZoneCountsAcrossARestartUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b, c})
		o.cluster.AddBudget()
		o.cluster.Delete(c.Missing(0, 1, 2))
		o.restart()
		require.Equal(t, "ZoneAbsent pod/c-0", o.evict("a-0"))
		o.cluster.Apply(c.Recreated().Pods(gt.Replaced).Pod(2, gt.Starting))
		require.Equal(t, "OtherZoneDown pod/c-2", o.evict("a-0"))
		o.cluster.Apply(c.Recreated().Pods(gt.Replaced))
		require.Empty(t, o.evict("b-1"))
	})
}

func TestADeletedZoneOfAnotherGroupCountsUnderTheBudgetThatTheyShare(t *testing.T) {
	foreign := c.InGroup("other")
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b, foreign})
		o.cluster.AddBudget()
		o.sync(db)
		o.cluster.Delete(foreign.Missing(0, 1, 2))
		o.sync(db)
		require.Equal(t, "ZoneAbsent pod/c-0", o.evict("a-0"))
		gt.Advance(24 * time.Hour)
		require.Empty(t, o.evict("a-0"))
	})
}

func TestAZoneThatAnotherProcessHasForgottenBlocksNoEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b, c})
		o.cluster.AddBudget()
		o.cluster.Delete(c.Missing(0, 1, 2))
		o.sync(db)
		cli := &guard.Guard{Cluster: o.cluster, Ledgers: o.cluster.NewStore(), Changed: func(group.Key) {}}
		_, err := cli.Transact(t.Context(), guard.Transaction{Key: db, Decide: func(snap *group.Snapshot, _ time.Time) error {
			require.True(t, ledgersync.ForgetZone(snap, "c"))
			return nil
		}})
		require.NoError(t, err)
		gt.Advance(5 * time.Second)
		require.Empty(t, o.evict("a-0"))
	})
}

func TestAGroupThatIsRenamedZoneByZoneNeverHasTwoZonesDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b})
		require.Empty(t, o.restartPod(db, "b-0"))
		o.cluster.Apply(a.InGroup(renamed.Name), b.Missing(0))
		o.restart()
		require.Equal(t, "ZoneJoined ledger", o.restartPod(renamed, "a-0"))
		gt.Advance(10 * time.Second)
		require.Equal(t, "ZoneJoined statefulset/a", o.restartPod(renamed, "a-0"))
		o.sync(renamed)
		require.Equal(t, "ZoneAbsent pod/b-0", o.restartPod(renamed, "a-0"))

		o.cluster.Apply(b.InGroup(renamed.Name).Pod(0, gt.Replaced, gt.Starting))
		gt.Advance(time.Minute)
		o.sync(renamed)
		require.Equal(t, "OtherZoneDown pod/b-0", o.restartPod(renamed, "a-0"))
		o.cluster.Apply(b.InGroup(renamed.Name).Pod(0, gt.Replaced))
		require.Empty(t, o.restartPod(renamed, "a-0"))
	})
}

func TestARenamedGroupKeepsItsStateAndThenCausesNoWrite(t *testing.T) {
	withHook := a.Annotate(settings.KeyAfterRestartURL, gt.HookURL).Pod(0, gt.Replaced)
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{withHook, b})
		before := o.edit(db, gt.Decommissioning("a-2"), gt.CatchingUp("a-0"), gt.Claimed(ledger.Eviction, "a-1", 0),
			gt.Recorded("b", func(r *ledger.Record) {
				r.LastDownscale = gt.Now
				r.Delayed = r.Delayed.With(gt.DelayURL, []int{2})
			}))
		o.cluster.Apply(withHook.InGroup(renamed.Name), b.InGroup(renamed.Name))
		o.restart()
		require.Equal(t, gt.Unlisted(before), gt.Unlisted(o.sync(renamed)))
		require.Equal(t, renamed.Name, o.cluster.Workload(gt.Namespace, "a").Marker.Group)

		gt.Advance(time.Minute)
		require.Zero(t, o.sync(db), "the old ledger is emptied")
		o.sync(renamed)
		writes := o.cluster.Writes()
		o.sync(db)
		o.sync(renamed)
		require.Equal(t, writes, o.cluster.Writes())
	})
}

func TestAZoneKeepsItsPreparedPodsAndLastDownscaleInANewGroup(t *testing.T) {
	moving, resident := a.Preparing().Paced("1h"), c.Preparing().InGroup(renamed.Name)
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{moving, resident})
		o.edit(db, gt.Recorded("a", func(r *ledger.Record) { r.LastDownscale = gt.Now }))
		require.NoError(t, o.downscale(db, "a"))
		o.cluster.Apply(moving.InGroup(renamed.Name))
		gt.Advance(time.Minute)
		_, err := o.CancelPreparations(t.Context(), renamed, "a")
		require.NoError(t, err)
		require.Equal(t, []string{"POST a-2", "DELETE a-2"}, o.calls)
		o.sync(renamed)
		require.ErrorContains(t, o.downscale(renamed, "c"), "a was scaled down at")
	})
}

func TestTwoGroupsMaySwapZonesAtTheSameMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b.InGroup(renamed.Name)})
		o.edit(db, gt.Decommissioning("a-2"))
		o.edit(renamed, gt.Decommissioning("b-2"))
		o.cluster.Apply(a.InGroup(renamed.Name), b)
		errs := make(chan error)
		for _, key := range []group.Key{db, renamed} {
			go func() {
				_, err := o.Transact(t.Context(), guard.Transaction{Key: key, Decide: decideNothing})
				errs <- err
			}()
		}
		require.NoError(t, <-errs)
		require.NoError(t, <-errs)
		for range 2 {
			o.sync(db)
			o.sync(renamed)
		}
		for key, pod := range map[group.Key]string{db: "b-2", renamed: "a-2"} {
			l := o.sync(key)
			require.Equal(t, pod, l.Decommission.Pod)
			require.Empty(t, l.Queued)
		}
	})
}

func TestADryRunSeesTheStateFromAFormerGroupAndStoresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b})
		o.edit(db, gt.Decommissioning("a-2"))
		o.cluster.Apply(a.InGroup(renamed.Name))
		writes := o.cluster.Writes()
		snap, err := o.Transact(t.Context(), guard.Transaction{Key: renamed, DryRun: true, Decide: decideNothing})
		require.NoError(t, err)
		require.Equal(t, "a-2", snap.Ledger.Decommission.Pod)
		require.Equal(t, writes, o.cluster.Writes())
	})
}

func TestALostLedgerIsRebuiltAndBlocksDisruptionsFor45Seconds(t *testing.T) {
	ring := a.Annotate(settings.KeyDecommissionURL, gt.HookURL)
	for name, tc := range map[string]struct {
		backedUp bool
		key      group.Key
	}{
		"the ledger was deleted":                            {false, db},
		"the ledger was restored from an earlier backup":    {true, db},
		"the ledger of the zones' former group was deleted": {false, renamed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, []gt.ZoneBuilder{ring, b})
				restore := o.cluster.Backup(db)
				o.edit(db, gt.Decommissioning("a-2"))
				o.cluster.DeleteLedger(db)
				if tc.backedUp {
					restore()
				}
				o.cluster.Apply(ring.InGroup(tc.key.Name), b.InGroup(tc.key.Name))
				o.restart()

				require.Error(t, o.downscale(tc.key, "b"))
				holdEnds := o.cluster.Ledger(t, tc.key).Hold.Until
				require.WithinDuration(t, gt.In(45*time.Second), holdEnds, 100*time.Millisecond,
					"the hold is stored even though the request was refused")
				gt.Advance(44 * time.Second)
				o.restart()
				require.Equal(t, "LedgerRebuilt ledger", o.restartPod(tc.key, "b-0"))
				gt.Advance(time.Second)
				o.sync(tc.key)
				require.Equal(t, "OtherZoneDown pod/a-2", o.restartPod(tc.key, "b-0"))
			})
		})
	}
}

func TestARunningOperatorKeepsItsClaimsWhenAnOlderLedgerIsRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b})
		restore := o.cluster.Backup(db)
		require.Empty(t, o.restartPod(db, "a-0"))
		restore()
		require.Equal(t, "OtherZoneDown pod/a-0", o.restartPod(db, "b-0"))
		require.Zero(t, o.cluster.Ledger(t, db).Hold)
	})
}

func TestPreparationsInALostLedgerAreCancelledOnceTheRebuildStopsBlocking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a.Preparing(), b})
		require.NoError(t, o.downscale(db, "a"))
		o.cluster.DeleteLedger(db)
		o.restart()
		for _, want := range [][]int{nil, {0, 1, 2}, nil} {
			undone, err := o.CancelPreparations(t.Context(), db, "a")
			require.NoError(t, err)
			require.Equal(t, want, undone.Ordinals)
			gt.Advance(45 * time.Second)
		}
	})
}

func TestNoPodIsClaimedWhileAnotherZonesNodeIsUnreachable(t *testing.T) {
	probed := gt.Probed(corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}})
	zones := []gt.ZoneBuilder{a.Preparing().Pods(probed, gt.OnNode("na")), b.Pods(probed, gt.OnNode("nb"))}
	for name, refusal := range map[string]func(*operator) string{
		"an eviction": func(o *operator) string { return o.evict("a-0") },
		"a restart":   func(o *operator) string { return o.restartPod(db, "a-0") },
		"a delete": func(o *operator) string {
			return gt.Brief(o.Delete(o.t.Context(), db, "a-0", gt.UID("a-0"), false).Refusal)
		},
		"a downscale": func(o *operator) string {
			why, _ := errors.AsType[*reason.Reason](o.downscale(db, "a"))
			return gt.Brief(why)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, zones)
				o.cluster.AddBudget()
				o.Liveness = nodeUnreachableUntil(t, "nb", gt.In(30*time.Second))
				require.Equal(t, "PodUnreachable pod/b-0", refusal(o))
				require.Zero(t, gt.Unlisted(o.cluster.Ledger(t, db)))
				require.Empty(t, o.calls)
				gt.Advance(35 * time.Second)
				require.Empty(t, refusal(o))
				require.NotZero(t, gt.Unlisted(o.cluster.Ledger(t, db)))
			})
		})
	}
}

func TestAResizeIsDecidedAgainIfAnotherZonesNodeIsUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probed := gt.Probed(corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}})
		o := newOperator(t, []gt.ZoneBuilder{a.Pods(probed, gt.OnNode("na")), b.Pods(probed, gt.OnNode("nb"))})
		o.Liveness = nodeUnreachableUntil(t, "nb", gt.In(30*time.Second))
		_, _, err := o.Disrupt(t.Context(), guard.Transaction{Key: db},
			func(snap *group.Snapshot, now time.Time) ([]group.Disruption, error) {
				if len(snap.Liveness.Dead) > 0 {
					return nil, nil
				}
				return everyPod(group.Resize)(snap, now)
			})
		require.NoError(t, err)
		require.Empty(t, o.calls)
		gt.Advance(time.Minute)
	})
}

func nodeUnreachableUntil(t *testing.T, node string, back time.Time) *liveness.Monitor {
	t.Helper()
	return &liveness.Monitor{
		Leases: liveness.NewLeases(nil), Changed: func(group.Key) {},
		Probe: func(_ context.Context, pod *workload.Pod) error {
			if pod.Node == node && time.Now().Before(back) {
				return podcall.ErrNoAnswer
			}
			return nil
		},
		Renewal: func(context.Context, string) (time.Time, error) { return gt.Now, nil },
		Go:      func(work func(context.Context)) { go work(t.Context()) },
	}
}

type panickingPods struct{ podcall.Pods }

func (panickingPods) Prepare(context.Context, *workload.Workload, int, string) error {
	panic("nil map")
}

func TestAPreparationThatPanicsRefusesTheDownscaleAndIsLeftToBeUndone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a.Preparing(), b})
		o.Calls.Pods = panickingPods{o}
		require.ErrorContains(t, o.downscale(db, "a"), "pod a-2 could not be prepared: a bug in Echelon")
		snap := o.Peek(db)
		require.Equal(t, []int{2}, budget.PreparedWithoutIntent(snap, snap.Zone("a")).Ordinals)
	})
}
