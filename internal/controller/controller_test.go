package controller_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/controller"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

// fakeWorld fakes everything that a Controller talks to. Every reference asks for 3 replicas, and every call to a pod
// succeeds.
type fakeWorld struct {
	*ct.Cluster
	controller *controller.Controller

	mu sync.Mutex
	// bug is the action that panics, such as "scale a".
	bug             string
	panics          int
	actions, events []string
}

// startElected starts a Controller as the elected replica, and lets it finish its first reconciles.
func startElected(t *testing.T, bug string, zones []gt.ZoneBuilder) *fakeWorld {
	t.Helper()
	gt.StartClock()
	queue, log := controller.NewQueue(), slog.New(slog.DiscardHandler)
	t.Cleanup(queue.ShutDown)
	w := &fakeWorld{Cluster: ct.New(queue.Add, zones...), bug: bug}
	w.controller = controller.New(controller.Options{
		Queue: queue, Cluster: w, References: w, Pods: w, Health: w, Log: log, CountVerdict: func(budget.Verdict) {},
		Guard:    &guard.Guard{Cluster: w, Ledgers: w.NewStore(), Changed: queue.Add},
		Reporter: status.NewReporter(log, w), Metrics: controller.NewMetrics(prometheus.NewRegistry(), false),
	})
	go w.controller.Lead(t.Context())
	gt.Advance(0)
	go w.controller.Run(t.Context())
	gt.Advance(time.Second)
	return w
}

// perform records an action, or panics if it is the bug. It takes a millisecond, as a request would, so that work that
// is retried without a backoff cannot stop the simulated clock.
func (w *fakeWorld) perform(action string) error {
	<-time.After(time.Millisecond)
	w.mu.Lock()
	defer w.mu.Unlock()
	if action == w.bug {
		w.panics++
		panic("index out of range")
	}
	w.actions = append(w.actions, action)
	return nil
}

// fix removes the bug, and returns how many panics it caused.
func (w *fakeWorld) fix() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bug = ""
	return w.panics
}

func (w *fakeWorld) history() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Concat(w.actions, w.events)
}

// reasons returns the codes that the board shows for a group.
func (w *fakeWorld) reasons(name string) (codes []reason.Code) {
	for _, g := range w.controller.Board().Report(time.Now()).Groups {
		for _, why := range g.Reasons {
			if g.Name == name {
				codes = append(codes, why.Code)
			}
		}
	}
	return codes
}

func (w *fakeWorld) Emit(wl *workload.Workload, why *reason.Reason) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, string(why.Code)+" "+wl.Name)
}

func (w *fakeWorld) SetReplicas(_ context.Context, wl *workload.Workload, replicas int, dryRun bool) error {
	if dryRun {
		return nil
	}
	err := w.perform("scale " + wl.Name)
	if err == nil {
		w.Update(wl, func(next *workload.Workload) { next.Replicas, next.Generation = replicas, next.Generation+1 })
	}
	return err
}

func (w *fakeWorld) DeletePod(_ context.Context, pod *workload.Pod) error {
	err := w.perform("delete " + pod.Name)
	w.RemovePod(pod)
	return err
}

func (w *fakeWorld) Follow(key group.Key, _ []settings.Ref) { _ = w.perform("follow " + key.Name) }

func (w *fakeWorld) Delay(_ context.Context, wl *workload.Workload, _ int, _ string) (time.Time, error) {
	return gt.Now, w.perform("delay " + wl.Name)
}

func (w *fakeWorld) Ask(_ context.Context, wl *workload.Workload, _ int, _ string, _ bool) error {
	return w.perform("ask " + wl.Name)
}

func (w *fakeWorld) Check(_ context.Context, query string) error { return w.perform("query " + query) }

func (w *fakeWorld) Confirm(_ context.Context, namespace string, ref settings.Ref) group.Reading {
	return w.Read(namespace, ref)
}

func (*fakeWorld) Read(string, settings.Ref) group.Reading {
	return group.Reading{Known: true, Replicas: 3}
}

func (*fakeWorld) Namespaced(string, settings.Ref) bool { return true }

func (*fakeWorld) WriteBack(string, settings.Ref, int, bool) {}

func (*fakeWorld) Cancel(context.Context, *workload.Workload, int, string) error { return nil }

func (*fakeWorld) WriteLastDownscale(context.Context, *workload.Workload, time.Time) error {
	return nil
}

func (*fakeWorld) AdvanceRevision(context.Context, *workload.Workload) error { return nil }

func (*fakeWorld) MayWriteReadyTime(context.Context, string) bool { return false }

func (*fakeWorld) WriteReadyTime(context.Context, *workload.Pod, time.Time) error { return nil }

func TestAPanicStaysInItsGroupAndItsWorkIsTriedAgain(t *testing.T) {
	rolling, bystander := gt.Zone("a", 3).Released(), gt.Zone("x", 3).InGroup("other")
	for name, tc := range map[string]struct {
		zone       gt.ZoneBuilder
		bug, event string
	}{
		"a panic in a reconcile":    {rolling, "follow db", "InternalError a"},
		"a panic in an upscale":     {gt.Zone("a", 2).Mirroring("fleet"), "scale a", "InternalError a"},
		"a panic in a downscale":    {gt.Zone("a", 4).Mirroring("fleet"), "scale a", "InternalError a"},
		"a panic in a delay's call": {gt.Zone("a", 4).Mirroring("fleet").Delayed("1h"), "delay a", "InternalError a"},
		"a panic in a hook's call": {rolling.Annotate(settings.KeyBeforeRestartURL, gt.HookURL), "ask a",
			"InternalError a"},
		"a panic in a health query":   {rolling.Annotate(settings.KeyHealthQuery, "up"), "query up", "InternalError a"},
		"a panic in a pod's deletion": {rolling, "delete a-0", "RequestFailed a"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := startElected(t, tc.bug, []gt.ZoneBuilder{tc.zone, bystander})
				require.Contains(t, w.history(), tc.event)
				w.Apply(bystander.Released())
				gt.Advance(time.Second)
				require.Contains(t, w.history(), "delete x-0")
				require.NotContains(t, w.history(), "InternalError x")
				require.NotContains(t, w.history(), "delete a-0", "a panic must not count as a success")

				gt.Advance(time.Minute)
				require.Less(t, w.fix(), 20, "the work is retried with a backoff")
				gt.Advance(time.Minute)
				require.Contains(t, w.history(), tc.bug)
				require.NotContains(t, w.reasons(gt.Group), reason.InternalError)
			})
		})
	}
}

func TestAPanicInAReconcileShowsInTheGroupsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startElected(t, "follow db", []gt.ZoneBuilder{gt.Zone("a", 3)})
		require.Equal(t, []reason.Code{reason.InternalError}, w.reasons(gt.Group))
	})
}

func TestANewGroupGetsItsLedgerAndMarkersAndThenCausesNoWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startElected(t, "", []gt.ZoneBuilder{gt.Zone("a", 3), gt.Zone("b", 3)})
		members := []ledger.Member{gt.Zone("a", 3).Member(), gt.Zone("b", 3).Member()}
		require.Equal(t, members, w.Ledger(t, ct.Key(gt.Group)).Members)
		require.Equal(t, gt.Group, w.Workload(gt.Namespace, "b").Marker.Group)
		writes, version := w.Writes(), w.Workload(gt.Namespace, "b").ResourceVersion
		gt.Advance(time.Hour)
		require.Equal(t, writes, w.Writes())
		require.Equal(t, version, w.Workload(gt.Namespace, "b").ResourceVersion)
	})
}

func TestARolloutGoesOnByItselfADayAfterAZoneWasDeleted(t *testing.T) {
	a, b := gt.Zone("a", 1), gt.Zone("b", 1)
	synctest.Test(t, func(t *testing.T) {
		w := startElected(t, "", []gt.ZoneBuilder{a, b})
		w.Delete(b.Missing(0))
		w.Apply(a.Released())
		gt.Advance(time.Second)
		// The controller reads the ledger every few seconds while a zone is absent, so the test skips most of the day.
		require.NoError(t, w.controller.Guard.Amend(t.Context(), ct.Key(gt.Group), func(snap *group.Snapshot) {
			member, _ := snap.Ledger.Member("b")
			member.AbsentSince = time.Now().Add(time.Minute - 24*time.Hour)
			snap.Ledger.PutMember(member)
		}))
		gt.Advance(time.Minute - time.Second)
		require.Contains(t, w.reasons(gt.Group), reason.ZoneAbsent)
		require.NotContains(t, w.history(), "delete a-0")
		gt.Advance(2 * time.Second)
		require.Contains(t, w.history(), "delete a-0")
	})
}

func TestAGroupWithoutStatefulSetsIsRememberedUntilItsLastPodIsGone(t *testing.T) {
	orphans := gt.Zone("a", 2).Pods(gt.Orphaned)
	synctest.Test(t, func(t *testing.T) {
		w := startElected(t, "", []gt.ZoneBuilder{gt.Zone("a", 2)})
		w.Delete(orphans)
		gt.Advance(time.Hour)
		require.Len(t, w.Ledger(t, ct.Key(gt.Group)).Members, 1)
		for _, pod := range orphans.Build().Pods {
			w.RemovePod(pod)
		}
		gt.Advance(time.Second)
		require.Zero(t, w.Ledger(t, ct.Key(gt.Group)))
	})
}
