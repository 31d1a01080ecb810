package webhook

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestBudgetsAreValidated(t *testing.T) {
	ask := func(spec string) string {
		return newFixture(nil).ask(t, "zpdb-validation", &Request{Operation: "CREATE", Namespace: "prod", Name: "db",
			Object: runtime.RawExtension{Raw: []byte(`{"spec": {"selector": {"matchLabels": {}}` + spec + `}}`)}})
	}
	require.Regexp(t, allowed, ask(``))
	require.Regexp(t, "^denied 400: ZoneAwarePodDisruptionBudget prod/db is invalid: spec.maxUnavailable: -1",
		ask(`, "maxUnavailable": -1`))
	require.Regexp(t, allowed, newFixture(nil).ask(t, "zpdb-validation", &Request{Operation: "DELETE"}))
}

func TestABudgetsMisplacedLabelGetsAWarning(t *testing.T) {
	for metadata, want := range map[string]string{
		`"labels": {"echelon.dev/guard-deletes": "true"}`: allowed,
		`"labels": {"echelon.dev/guard-delete": "true"}`: "^allowed: .*did you mean " +
			"the label echelon.dev/guard-deletes",
		`"annotations": {"echelon.dev/guard-deletes": "true"}`: "^allowed: .*move it to metadata.labels",
	} {
		object := runtime.RawExtension{
			Raw: []byte(`{"metadata": {` + metadata + `}, "spec": {"selector": {"matchLabels": {}}}}`),
		}
		require.Regexp(t, want, newFixture(nil).ask(t, "zpdb-validation", &Request{Operation: "CREATE", Object: object}))
	}
}

func TestShadowModeAdmitsEverythingAndChangesNothing(t *testing.T) {
	delayed := gt.Zone("c", 3).Mirroring("fleet").Delayed("1h")
	fx := newFixture(gt.Given{guardedZone.Missing(2), other, delayed, gt.ZoneBudget(2)})
	fx.Shadow = true
	require.Regexp(t, allowed, fx.ask(t, "pod-eviction", eviction("a-0")))
	require.Regexp(t, allowed, fx.ask(t, "prepare-downscale", update(t, guardedZone, 1)))
	require.Regexp(t, "^allowed: .*would deny this: eviction of pod prod/b-0", fx.ask(t, "pod-eviction", eviction("b-0")))
	require.Regexp(t, "^allowed: .*would deny this: downscale", fx.ask(t, "no-downscale", update(t, noDownscaleZone, 1)))
	require.Regexp(t, "^allowed: .*would answer: Echelon keeps c at 3",
		fx.ask(t, "prepare-downscale", update(t, delayed, 0)))
	require.Empty(t, fx.calls)
	require.Zero(t, fx.ledger())
}

// buggy is a cluster whose first live read panics.
type buggy struct {
	*fixture
	panicked bool
}

func (b *buggy) Live(ctx context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	if !b.panicked {
		b.panicked = true
		panic("index out of range")
	}
	return b.fixture.Live(ctx, key, members...)
}

func TestAReviewThatPanicsIsRefusedAndTheNextOneIsDecided(t *testing.T) {
	for route, tc := range map[string]struct {
		request *Request
		want    string
	}{
		"pod-eviction":      {eviction("a-0"), "^denied 429: .*a bug in Echelon"},
		"prepare-downscale": {update(t, guardedZone, 2), "^denied 500: .*a bug in Echelon"},
	} {
		t.Run(route, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gt.StartClock()
				fx := newFixture(gt.Given{guardedZone, other, gt.ZoneBudget(1)})
				fx.Guard.Cluster = &buggy{fixture: fx}
				require.Regexp(t, tc.want, fx.ask(t, route, tc.request))
				require.Zero(t, fx.ledger())
				require.Regexp(t, allowed, fx.ask(t, route, tc.request), "the group's lock was released")
			})
		})
	}
}
