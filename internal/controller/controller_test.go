package controller_test

import (
	"context"
	"fmt"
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
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

// fakeWorld fakes everything that a Controller talks to. By default every reference asks for 3 replicas, and every
// request succeeds.
type fakeWorld struct {
	*ct.Cluster
	controller *controller.Controller
	registry   *prometheus.Registry

	mu sync.Mutex
	// bug is the action that panics, such as "scale a".
	bug             string
	panics          int
	actions, events []string
	// failing, slow and attempts are keyed by action.
	failing  map[string]error
	slow     map[string]time.Duration
	attempts map[string][]time.Time
	// asked is the count of every reference.
	asked, relists int
}

// startElected starts a Controller as the elected replica, and lets it finish its first reconciles.
func startElected(t *testing.T, bug string, zones []gt.ZoneBuilder) *fakeWorld {
	t.Helper()
	w := newWorld(t, zones...)
	w.bug = bug
	w.start(t)
	return w
}

// newWorld makes a Controller that does not run yet.
func newWorld(t *testing.T, zones ...gt.ZoneBuilder) *fakeWorld {
	t.Helper()
	gt.StartClock()
	registry := prometheus.NewRegistry()
	queue, log := controller.NewQueue(registry), slog.New(slog.DiscardHandler)
	t.Cleanup(func() { gt.Advance(time.Minute) }) // Requests that are under way have to end.
	t.Cleanup(queue.ShutDown)
	w := &fakeWorld{
		Cluster: ct.New(queue.Add, zones...), registry: registry, asked: 3,
		failing: map[string]error{}, slow: map[string]time.Duration{}, attempts: map[string][]time.Time{},
	}
	calls := podcall.Engine{Pods: w, Health: w}
	w.controller = controller.New(controller.Options{
		Queue: queue, Cluster: w, References: w, Calls: calls, Log: log, CountVerdict: func(budget.Verdict) {},
		Guard: &guard.Guard{Cluster: w, Ledgers: fakeLedgers{w.NewStore(), w}, Writer: w, Calls: calls,
			Changed: queue.Add},
		Reporter: status.NewReporter(log, w), Metrics: controller.NewMetrics(false),
	})
	registry.MustRegister(w.controller.Metrics)
	return w
}

// start runs the Controller as the elected replica for a second. It returns a function that ends the term.
func (w *fakeWorld) start(t *testing.T) (resign func()) {
	t.Helper()
	resign = w.elect(t)
	go w.controller.Run(t.Context())
	gt.Advance(time.Second)
	return resign
}

// elect begins a term. The function that it returns ends the term, and waits until Lead has returned.
func (w *fakeWorld) elect(t *testing.T) (resign func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var leading sync.WaitGroup
	leading.Go(func() { w.controller.Lead(ctx) })
	gt.Advance(0)
	return func() {
		cancel()
		leading.Wait()
	}
}

// change edits the fields that the mutex guards.
func (w *fakeWorld) change(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
}

// attempt records that a request was sent, and makes it slow or fail if the test asks for that.
func (w *fakeWorld) attempt(ctx context.Context, action string) error {
	w.mu.Lock()
	w.attempts[action] = append(w.attempts[action], time.Now())
	takes, err := w.slow[action], w.failing[action]
	w.mu.Unlock()
	if takes == 0 {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(takes):
		return err
	}
}

// request is an attempt that performs its action unless it fails.
func (w *fakeWorld) request(ctx context.Context, action string) error {
	if err := w.attempt(ctx, action); err != nil {
		return err
	}
	return w.perform(action)
}

func (w *fakeWorld) Live(ctx context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	if err := w.attempt(ctx, "list"); err != nil {
		return nil, err
	}
	return w.Cluster.Live(ctx, key, members...)
}

// fakeLedgers is the real store, whose requests can fail.
type fakeLedgers struct {
	*ledgerstore.Store
	world *fakeWorld
}

func (l fakeLedgers) Read(ctx context.Context, id ledgerstore.ID) (ledgerstore.Copy, error) {
	if err := l.world.attempt(ctx, "read ledger"); err != nil {
		return ledgerstore.Copy{}, err
	}
	return l.Store.Read(ctx, id)
}

func (l fakeLedgers) Swap(ctx context.Context, old ledgerstore.Copy, next ledger.Ledger) error {
	if err := l.world.attempt(ctx, "write ledger"); err != nil {
		return err
	}
	return l.Store.Swap(ctx, old, next)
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

// reasons returns the codes that the board shows for the group under test.
func (w *fakeWorld) reasons() (codes []reason.Code) {
	for _, g := range w.controller.Board().Report(time.Now()).Groups {
		for _, why := range g.Reasons {
			if g.Name == gt.Group {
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

func (w *fakeWorld) SetOrdinals(ctx context.Context, wl *workload.Workload, to workload.Ordinals, dryRun bool) error {
	if dryRun {
		return nil
	}
	err := w.request(ctx, "scale "+wl.Name)
	if err == nil {
		w.Update(wl, func(next *workload.Workload) { next.Ordinals, next.Generation = to, next.Generation+1 })
	}
	return err
}

func (w *fakeWorld) DeletePod(_ context.Context, pod *workload.Pod) error {
	err := w.perform("delete " + pod.Name)
	w.RemovePod(pod)
	return err
}

func (w *fakeWorld) WayFrom(_ context.Context, _ *workload.Workload, revision string) (ledger.Way, error) {
	return ledger.Way{}, w.perform("compare " + revision)
}

func (w *fakeWorld) UpdatePod(_ context.Context, _ *workload.Workload, pod *workload.Pod, _ bool) error {
	return w.perform("update " + pod.Name)
}

func (w *fakeWorld) FinishUpdate(_ context.Context, _ *workload.Workload, pod *workload.Pod) error {
	return w.perform("finish " + pod.Name)
}

func (w *fakeWorld) Follow(key group.Key, _ []settings.Ref) { _ = w.perform("follow " + key.Name) }

func (w *fakeWorld) Delay(_ context.Context, wl *workload.Workload, _ int, _ string) (time.Time, error) {
	return gt.Now, w.perform("delay " + wl.Name)
}

func (w *fakeWorld) Ask(ctx context.Context, wl *workload.Workload, _ int, _ string, _ bool) error {
	return w.request(ctx, "ask "+wl.Name)
}

func (w *fakeWorld) Check(_ context.Context, query string) error { return w.perform("query " + query) }

func (w *fakeWorld) Confirm(_ context.Context, namespace string, ref settings.Ref) group.Reading {
	return w.Read(namespace, ref)
}

func (w *fakeWorld) Read(string, settings.Ref) group.Reading {
	w.mu.Lock()
	defer w.mu.Unlock()
	return group.Reading{Known: true, Replicas: w.asked}
}

func (w *fakeWorld) Relists() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.relists
}

func (*fakeWorld) Namespaced(string, settings.Ref) bool { return true }

func (*fakeWorld) WriteBack(string, settings.Ref, int, bool) {}

func (w *fakeWorld) Prepare(ctx context.Context, wl *workload.Workload, ordinal int, _ string) error {
	return w.request(ctx, "prepare "+wl.PodName(ordinal))
}

func (w *fakeWorld) Cancel(ctx context.Context, wl *workload.Workload, ordinal int, _ string) error {
	return w.attempt(ctx, "cancel "+wl.PodName(ordinal))
}

func (*fakeWorld) WriteLastDownscale(context.Context, *workload.Workload, time.Time) error {
	return nil
}

func (w *fakeWorld) WriteDesired(_ context.Context, wl *workload.Workload, replicas int) error {
	return w.perform(fmt.Sprint("desire ", replicas, " of ", wl.Name))
}

func (w *fakeWorld) RemoveDesired(_ context.Context, wl *workload.Workload) error {
	return w.perform("remove the desired count of " + wl.Name)
}

func (w *fakeWorld) WriteStatus(ctx context.Context, g *rolloutgroup.Group, status rolloutgroup.Status) error {
	err := w.request(ctx, "status "+status.Conditions[0].Reason)
	if err == nil {
		written := *g
		written.Status = status
		w.PutRolloutGroup(&written)
	}
	return err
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
				require.NotContains(t, w.reasons(), reason.InternalError)
			})
		})
	}
}

func TestAPanicInAReconcileShowsInTheGroupsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startElected(t, "follow db", []gt.ZoneBuilder{gt.Zone("a", 3)})
		require.Equal(t, []reason.Code{reason.InternalError}, w.reasons())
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
		_, err := w.controller.Guard.Amend(t.Context(), ct.Key(gt.Group), func(snap *group.Snapshot, _ time.Time) error {
			member, _ := snap.Ledger.Member("b")
			member.AbsentSince = time.Now().Add(time.Minute - 24*time.Hour)
			snap.Ledger.PutMember(member)
			return nil
		})
		require.NoError(t, err)
		gt.Advance(time.Minute - time.Second)
		require.Contains(t, w.reasons(), reason.ZoneAbsent)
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
