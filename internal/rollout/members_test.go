package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestARolloutBesideAnAbsentZoneOrADeadNode(t *testing.T) {
	onNode, silent := gt.OnNode("n1"), gt.DeadNode("n1", reason.NodeSilent)
	scenarios{
		"a rollout waits for a deleted zone": {
			gt.Given{a, c.Vanished(time.Hour)}, []string{"a: ZoneAbsent pod/c-0"}},
		"a rollout continues a day after a zone was deleted": {
			gt.Given{a, c.Vanished(24 * time.Hour)}, []string{"restart a-0"}},
		"a rollout continues once a deleted zone is forgotten": {
			gt.Given{a, c.Vanished(0), gt.Forgotten("c")}, []string{"restart a-0"}},
		"a rollout restarts no orphan": {
			gt.Given{gt.Zone("a", 3), c.Pods(gt.Orphaned).Deleted(0)}, nil},
		"a rollout continues beside orphans that are up": {
			gt.Given{a, c.Pods(gt.Orphaned).Deleted(0)}, []string{"restart a-0"}},
		"a rollout waits for a relabelled zone's pod": {
			gt.Given{a, c.Pod(1, gt.Starting).Relabelled(time.Minute)}, []string{"a: ZoneAbsent pod/c-1"}},
		"a rollout waits for a relabelled zone's claim": {
			gt.Given{a, c.Relabelled(time.Minute), gt.Claimed(ledger.Restart, "c-1", 0)}, []string{"a: ZoneAbsent pod/c-1"}},
		"a rollout replaces a crashing pod while a zone is absent": {
			gt.Given{a.Pod(1, gt.Crashing), c.Vanished(0)}, []string{"restart a-1"}},
		"a rollout waits after the ledger is rebuilt": {
			gt.Given{a, gt.Held(reason.LedgerRebuilt, time.Second)}, []string{"a: LedgerRebuilt ledger"}},
		"a rollout waits for another zone's silent node": {
			gt.Given{a, gt.Zone("b", 3).Pod(2, onNode), silent}, []string{"a: NodeSilent pod/b-2"}},
		"a rollout waits for its own zone's silent node": {
			gt.Given{a.Pod(2, onNode), b, silent}, []string{"a: NodeSilent pod/a-2"}},
		"a rollout does not replace a Ready pod on a silent node": {
			gt.Given{a.Pods(onNode), b.Pods(onNode), silent}, []string{"a: NodeSilent pod/b-0"}},
	}.run(t)
}

// analysis records how far the analysis of gt.New has got in zone a. A negative age means that no soak has begun.
func analysis(age time.Duration) gt.Part {
	return gt.Recorded("a", func(r *ledger.Record) {
		r.Release = ledger.Release{Workload: "set-a", Stable: gt.Old, Revision: gt.New}
		if age >= 0 {
			r.Release.HealthySince = gt.Ago(age)
		}
	})
}

func TestTheAnalysisOfADepartedZone(t *testing.T) {
	left, running, over := soaked.Pods(gt.Orphaned), analysis(time.Minute), analysis(time.Hour)
	blocked, goes := []string{"b: Soaking statefulset/a"}, []string{"restart b-0"}
	scenarios{
		"a deleted zone's soak is served": {
			gt.Given{b, left.Deleted(0), running}, blocked},
		"a relabelled zone's soak is served": {
			gt.Given{b, soaked.Relabelled(time.Minute), running}, blocked},
		"a forgotten zone's soak is served": {
			gt.Given{b, soaked.Vanished(0), gt.Forgotten("a"), running}, blocked},
		"a soak that is over blocks nothing": {
			gt.Given{b, left.Deleted(0), over}, goes},
		"a soak blocks no zone that precedes it": {
			gt.Given{b, left.Annotate(settings.KeyOrder, "1").Deleted(0), running}, goes},
		"a soak blocks no pod that is down": {
			gt.Given{b.Pod(1, gt.NotReady), left.Deleted(0), running}, []string{"restart b-1", blocked[0]}},
		"a soak that has yet to begin is awaited": {
			gt.Given{b, left.Deleted(0), analysis(-1)}, blocked},
		"a query that has yet to pass is awaited": {
			gt.Given{b, left.Annotate(settings.KeyHealthQuery, "up").Deleted(0), over}, blocked},
		"forgetting a zone ends an analysis whose soak has not begun": {
			gt.Given{b, left.Deleted(0), gt.Forgotten("a"), analysis(-1)}, goes},
	}.run(t)
}

func TestADepartedZonesSoakEndsOnTime(t *testing.T) {
	o := newOperator(t, gt.Given{b, soaked.Vanished(0), gt.Forgotten("a"), analysis(0)})
	o.expect(time.Hour-time.Second, "b: Soaking statefulset/a")
	require.Equal(t, gt.In(time.Hour), o.wake)
	o.expect(time.Second, "restart b-0")
}

func TestAPromotionEndsADepartedZonesSoakForEveryWave(t *testing.T) {
	zone := promoted(b, gt.Now)
	o := newOperator(t, gt.Given{zone, soaked.Pods(gt.Orphaned).Deleted(0), analysis(0)})
	o.expect(0, "admin passed the gate Soaking of b once", "restart b-0")
	o.replace(zone.Pod(0, gt.Updated))
	o.expect(time.Second, "restart b-1")
}

func TestRecreatingAStatefulSetAroundItsPodsNeitherSkipsNorRepeatsItsSoak(t *testing.T) {
	o := newOperator(t, gt.Given{soaked, b})
	o.expect(0, soaking)
	o.replace(soaked.Recreated().Revisions(gt.New, gt.New))
	o.expect(30*time.Minute, soaking)
	o.in.WaitingSince = gt.Now
	o.expect(30*time.Minute, "restart b-0")
}

// smaller has no copy of the data partitions 1 and 2.
var smaller = gt.Given{gt.Zone("b", 1), gt.PartitionBudget(1)}

func TestARolloutAndTheLastCopyOfADataPartition(t *testing.T) {
	wide := a.MaxUnavailable("3")
	scenarios{
		"the pods with another copy go first": {
			gt.Given{wide, smaller}, []string{"restart a-0"}},
		"a last copy is a gate": {
			gt.Given{wide.Pod(0, gt.Updated), smaller}, []string{"a: LastCopy pod/a-1"}},
		"a last copy that is down is replaced": {
			gt.Given{wide.Pod(0, gt.Updated).Pod(1, gt.Updated).Pod(2, gt.NotReady), smaller}, []string{"restart a-2"}},
		"a zone budget has no gate for last copies": {
			gt.Given{a.Pod(0, gt.Updated), gt.Zone("b", 1), gt.ZoneBudget(1)}, []string{"restart a-1"}},
	}.run(t)
}

func TestAPromotionRestartsLastCopiesForOneWave(t *testing.T) {
	zone := promoted(a.Pod(0, gt.Updated), gt.Now)
	o := newOperator(t, gt.Given{zone, smaller})
	o.expect(0, "admin passed the gate LastCopy of a once", "restart a-1")
	o.replace(zone.Pod(1, gt.Updated))
	o.expect(time.Second, "a: LastCopy pod/a-2")
}

func TestAPromotionDoesNotPassAnExhaustedDataPartitionBudget(t *testing.T) {
	o := newOperator(t, gt.Given{promoted(a, gt.Now), gt.Zone("x", 1).InGroup("other").Missing(0), gt.PartitionBudget(1)})
	o.expect(0, "admin asked to pass a gate, and the rollout was not waiting at one", "a: BudgetExhausted pod/x-0")
}

func TestARolloutSkipsOnlyALastCopyThatIsToLeave(t *testing.T) {
	rolled := a.Pod(0, gt.Updated)
	next := gt.Given{released("b", 1), gt.PartitionBudget(1)}
	for name, tc := range map[string]struct {
		given  gt.Given
		target int
		want   string
	}{
		"the next zone rolls if every last copy is to leave": {gt.Given{rolled, next}, 1, "restart b-0"},
		"a last copy that stays is a gate":                   {gt.Given{rolled, next}, 2, "a: LastCopy pod/a-1"},
		"a leaving pod with another copy restarts":           {gt.Given{rolled, b, gt.PartitionBudget(1)}, 1, "restart a-1"},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, tc.given)
			o.in.DownscaleTargets = map[string]int{"a": tc.target}
			o.expect(0, tc.want)
			require.Empty(t, o.in.Snapshot.Zone("a").Skipped, "the cache's zone is not changed")
		})
	}
}

func TestAZoneThatComesBackOnTheNewRevisionWithoutARecordSoaks(t *testing.T) {
	back := soaked.Recreated().CreatedAgo(48*time.Hour).Revisions(gt.New, gt.New)
	predecessor := gt.Ledger(func(l *ledger.Ledger) {
		m := back.Member()
		m.Created = m.Created.Add(-time.Hour)
		l.PutMember(m)
	})
	newOperator(t, gt.Given{back, b, predecessor}).expect(0, soaking)
}
