package webhook

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var budgeted = gt.Given{plain, other, gt.ZoneBudget(1)}

func (fx *fixture) verdicts(t *testing.T) []string {
	t.Helper()
	return gt.Series(t, fx.registry, "rollout_operator_zpdb_eviction_requests_total")
}

func TestAnAdmittedEvictionSpendsTheBudget(t *testing.T) {
	fx := newFixture(budgeted)
	require.Regexp(t, allowed, fx.ask(t, "pod-eviction", eviction("a-0")))
	require.Regexp(t,
		"^denied 429: eviction of pod prod/b-1 is not allowed: .*zpdb1.* pod a-0 is being evicted; try again",
		fx.ask(t, "pod-eviction", eviction("b-1")))
	require.Equal(t, []string{`{reason="allowed",status="200"} 1`, `{reason="denied",status="429"} 1`}, fx.verdicts(t))
	require.Equal(t, []string{"0"}, gt.Series(t, fx.registry, "rollout_operator_zpdb_inflight_eviction_requests"))
}

func TestEvictionsThatSpendNoBudget(t *testing.T) {
	dryBody := func(r *Request) {
		r.Object = raw(t, policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{DryRun: []string{"All"}}})
	}
	down := gt.Given{plain, other.Missing(0), gt.ZoneBudget(1)}
	for name, tc := range map[string]struct {
		given        gt.Given
		request      *Request
		readErr      error
		want, reason string
	}{
		"a dry run": {budgeted, with(eviction("a-0"), dry), nil, allowed, "allowed"},
		"a dry run of kubectl drain": {
			budgeted, with(eviction("a-0"), dryBody), nil, allowed, "allowed",
		},
		"a dry run while another zone is down": {down, with(eviction("a-0"), dry), nil, "^denied 429", "denied"},
		"a pod without a budget": {
			gt.Given{plain}, eviction("a-0"), nil, allowed, "pod-not-in-scope",
		},
		"a pod that does not exist": {budgeted, eviction("a-9"), nil, allowed, "pod-not-found"},
		"a pod that is terminating": {
			gt.Given{plain.Pod(0, gt.Terminating), other, gt.ZoneBudget(1)}, eviction("a-0"), nil, "^allowed: .*not running",
			"pod-not-ready",
		},
		"a namespace that is not served": {
			down, with(eviction("a-0"), elsewhere), nil, "^allowed: .*does not serve", "pod-not-in-scope",
		},
		"a budget of 0": {
			gt.Given{plain, other, gt.ZoneBudget(0)}, eviction("a-0"), nil, "^denied 403", "max-unavailable-0",
		},
		"an API error, which a drain retries": {
			budgeted, eviction("a-0"), gt.ErrBroken, "^denied 429: .*status 500", "err: sts-pod-status-not-determined",
		},
		"a denial from the cache, which needs no request": {
			down, eviction("a-0"), gt.ErrBroken, "^denied 429: .*b-0 is missing", "denied",
		},
		"a review without a pod's name": {budgeted, eviction(""), nil, "^denied 400", "invalid-request"},
		"a review that is not an eviction": {
			budgeted, update(t, plain, 2), nil, "^denied 400", "invalid-request",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(tc.given)
			fx.readErr = tc.readErr
			require.Regexp(t, tc.want, fx.ask(t, "pod-eviction", tc.request))
			require.Contains(t, fx.verdicts(t)[0], `reason="`+tc.reason+`"`)
			require.Zero(t, fx.ledger())
		})
	}
}

func TestAnEvictionBeforeTheCacheIsFilledIsRetried(t *testing.T) {
	fx := newFixture(budgeted)
	fx.Synced = nil
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	refusal := fx.podEviction(ctx, eviction("a-0")).Result
	require.EqualValues(t, 429, refusal.Code)
	require.Contains(t, refusal.Message, "still starting")
}

func TestOnlyAnEvictionThatIsRetriedCountsAsADrain(t *testing.T) {
	var d drainDetector
	for _, tc := range []struct {
		pod                 string
		at, since, interval time.Duration // in seconds
		due                 bool
	}{
		{"a-0", 0, 0, 0, false},
		{"a-1", 0, 0, 0, false},
		{"a-0", 5, 0, 5, true},
		{"a-1", 5, 0, 5, false}, // A drain has just been noted for the group.
		{"a-2", 10, 10, 0, false},
		{"a-0", 10, 0, 5, true},
		{"a-1 again", 60, 60, 0, false}, // It is another pod of the same name.
		{"a-0", 370, 0, 360, true},      // A node autoscaler may wait for minutes.
		{"a-0", 731, 731, 0, false},     // The earlier drain had given up.
	} {
		pod := &workload.Pod{Name: strings.TrimSuffix(tc.pod, " again"), UID: types.UID(tc.pod)}
		drain, due := d.refused(group.Key{Name: "db"}, pod, &reason.Reason{}, gt.In(tc.at*time.Second))
		require.Equal(t, gt.In(tc.since*time.Second), drain.Since, tc)
		require.Equal(t, tc.interval*time.Second, drain.Interval, tc)
		require.Equal(t, tc.due, due, tc)
	}
	require.Len(t, d.waiting, 1, "pods that are no longer asked for are forgotten")
}

func TestADrainIsHeldByChecksSinceTheBudgetLastRefusedIt(t *testing.T) {
	var d drainDetector
	for minute, tc := range []struct {
		code reason.Code
		want time.Duration
	}{
		{reason.BeforeRestart, 0},
		{reason.SteppingDown, time.Minute},
		{reason.CheckFailed, 2 * time.Minute},
		{reason.OtherZoneDown, 0},
		{reason.BeforeRestart, 0},
	} {
		now := gt.In(time.Duration(minute) * time.Minute)
		drain, _ := d.refused(group.Key{Name: "db"}, &workload.Pod{UID: "a-0"}, &reason.Reason{Code: tc.code}, now)
		require.Equal(t, tc.want, drain.HeldByChecks, "minute %d", minute)
	}
}

// jobs is a cluster in which every pod that the cache lacks is a Job's.
type jobs struct{ *fixture }

func (jobs) GetPod(context.Context, string, string) (*workload.Pod, error) {
	return gt.Zone("backup", 1).Pod(0, gt.OfAJob).Build().Pod(0), nil
}

func TestAJobsPodIsEvictedWithAWarningAlthoughABudgetSelectsIt(t *testing.T) {
	fx := newFixture(gt.Given{plain, other.Missing(0), gt.ZoneBudget(1)})
	fx.Cluster = jobs{fx}
	require.Regexp(t, "^allowed: .*only to the pods of StatefulSets", fx.ask(t, "pod-eviction", eviction("backup-0")))
	require.Zero(t, fx.ledger())
}
