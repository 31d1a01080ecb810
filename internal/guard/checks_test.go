package guard_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

// application answers the checks for the zone a, whose pod a-0 leads.
type application struct {
	t       *testing.T
	cluster *ct.Cluster
	guard   *guard.Guard

	mu sync.Mutex
	// takes is how long each check takes, and unsafe is the answer to safeToStop.
	takes       time.Duration
	unsafe      error
	steppedDown int
}

func newApplication(t *testing.T, checks ...string) *application {
	t.Helper()
	gt.StartClock()
	t.Cleanup(func() { gt.Advance(time.Minute) })
	app := &application{t: t, cluster: ct.New(func(group.Key) {}, gt.Zone("a", 3))}
	app.cluster.PutRolloutGroup(gt.RolloutGroupOf(gt.Group, gt.Quorum, gt.Checks(checks...)))
	app.guard = &guard.Guard{
		Cluster: app.cluster, Ledgers: app.cluster.NewStore(), Calls: podcall.Engine{Checks: app},
		Changed: func(group.Key) {}, Go: func(work func(context.Context)) { go work(t.Context()) },
	}
	return app
}

func (app *application) Run(_ context.Context, _ *workload.Workload, r podcall.Request) error {
	<-time.After(app.takes)
	app.mu.Lock()
	defer app.mu.Unlock()
	switch purpose := r.Check.Purpose; {
	case purpose == rolloutgroup.SafeToStop:
		return app.unsafe
	case purpose == rolloutgroup.StepDown:
		app.steppedDown++
		assert.Equal(app.t, []ledger.Cause{ledger.HandOver}, app.claims(), "a leader steps down only under a claim")
	case r.Ordinal != 0 || app.steppedDown > 0:
		return podcall.ErrNotLeader
	}
	return nil
}

func (app *application) claims() (causes []ledger.Cause) {
	for _, claim := range app.cluster.Ledger(app.t, ct.Key(gt.Group)).Claims {
		causes = append(causes, claim.Cause)
	}
	return causes
}

func (app *application) evict(pod string, dryRun bool) string {
	ctx, cancel := context.WithTimeout(app.t.Context(), 9*time.Second)
	defer cancel()
	began := time.Now()
	refusal := app.guard.Evict(ctx, ct.Key(gt.Group), pod, dryRun).Refusal
	require.Less(app.t, time.Since(began), 4*time.Second)
	return gt.Brief(refusal)
}

func TestEachEvictionGetsAFreshAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newApplication(t, gt.SafeByPeers)
		require.Empty(t, app.evict("a-1", true))
		app.unsafe = podcall.ErrNotYet
		require.Equal(t, "BeforeRestart pod/a-1", app.evict("a-1", false))
		app.unsafe = gt.ErrBroken
		require.Equal(t, "CheckFailed pod/a-1", app.evict("a-1", false))
		require.Empty(t, app.claims(), "a refusal spends no budget")
		app.unsafe = nil
		require.Empty(t, app.evict("a-1", false))
		require.Equal(t, []ledger.Cause{ledger.Eviction}, app.claims())
	})
}

func TestASlowChecksAnswerWaitsForTheNextReview(t *testing.T) {
	for pause, want := range map[time.Duration]string{10 * time.Second: "", time.Minute: "BeforeRestart pod/a-1"} {
		synctest.Test(t, func(t *testing.T) {
			app := newApplication(t, "safeToStop: {http: {port: 80}, timeout: 20s}")
			app.takes = 12 * time.Second
			require.Equal(t, "BeforeRestart pod/a-1", app.evict("a-1", false))
			gt.Advance(pause)
			require.Equal(t, want, app.evict("a-1", false))
		})
	}
}

func TestAnAnswerDoesNotOutliveAChangeOfTheGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newApplication(t, gt.SafeToStop)
		app.takes = 4 * time.Second
		require.NotEmpty(t, app.evict("a-1", false))
		gt.Advance(5 * time.Second)
		app.cluster.Apply(gt.Zone("a", 3).Pod(2, gt.Replaced))
		require.NotEmpty(t, app.evict("a-1", false))
	})
}

func TestALeaderStepsDownBeforeItsEvictionAndNeverInADryRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newApplication(t, gt.SafeToStop, gt.IsLeader, gt.StepDown)
		app.takes = 100 * time.Millisecond
		require.Empty(t, app.evict("a-0", true))
		app.unsafe = podcall.ErrNotYet
		require.Equal(t, "BeforeRestart pod/a-0", app.evict("a-0", false))
		gt.Advance(time.Second)
		require.Zero(t, app.steppedDown)

		app.unsafe = nil
		require.Empty(t, app.evict("a-0", false))
		require.Equal(t, 1, app.steppedDown)
		require.Contains(t, app.claims(), ledger.Eviction)
	})
}
