package budget_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/zpdb"
	gt "echelon.dev/echelon/test/grouptest"
)

const allowed = "200 allowed, claimed"

func describe(v budget.Verdict) string {
	text := fmt.Sprint(v.Status(), " ", v.Label())
	if v.Claim {
		text += ", claimed"
	}
	return strings.TrimSuffix(text+": "+gt.Brief(v.Refusal), ": ")
}

func evict(snap *group.Snapshot, name string) budget.Verdict {
	z, pod := snap.Find(name)
	return budget.Evict(snap, z, pod, gt.Now)
}

// claim records an eviction that was admitted.
func claim(snap *group.Snapshot, name string) {
	budget.Claim(snap, budget.Admitted(snap.FindRelevant(name)), gt.Now)
}

// evictions asks for the eviction of a-0 in each row.
type evictions map[string]struct {
	given gt.Given
	want  string
}

func (rows evictions) run(t *testing.T) {
	t.Helper()
	for name, tc := range rows {
		t.Run(name, func(t *testing.T) { require.Equal(t, tc.want, describe(evict(tc.given.Snapshot(), "a-0"))) })
	}
}

func TestEvictionsThatDoNotDependOnThePodsDown(t *testing.T) {
	one, down := gt.ZoneBudget(1), b.Missing(0)
	const invalid, undecided = "InvalidBudget ZoneAwarePodDisruptionBudget ", "429 err: sts-pod-status-not-determined: "
	evictions{
		"no budget selects the pod": {
			gt.Given{a.Pod(0, gt.Labelled("app", "cache")), down, one}, "200 pod-not-in-scope",
		},
		"a terminating pod goes": {gt.Given{a.Pod(0, gt.Terminating), down, one}, "200 pod-not-ready"},
		"a failed pod goes":      {gt.Given{a.Pod(0, gt.Finished), down, one}, "200 pod-not-ready"},
		"a Pending pod goes and is claimed": {
			gt.Given{a.Pod(0, gt.Pending), down, one}, "200 pod-not-ready, claimed",
		},
		"a Pending pod without a budget is not claimed": {gt.Given{a.Pod(0, gt.Pending), down}, "200 pod-not-ready"},
		"two budgets select the pod": {
			gt.Given{a, b, one, one}, "400 cfg-not-found: " + invalid + "zpdb2",
		},
		"the budget is 0": {
			gt.Given{a, b, gt.ZoneBudget(0)}, "403 max-unavailable-0: BudgetZero ZoneAwarePodDisruptionBudget zpdb1",
		},
		"the budget selects one set": {
			gt.Given{a, b.Label("app", "cache"), one}, "400 min-sts-not-found: " + invalid + "zpdb1",
		},
		"the regex matches only a part": {gt.Given{a, b, gt.Budget(zpdb.Spec{PodNamePartitionRegex: `-(\d+)`})},
			"400 partition-not-identified: " + invalid + "zpdb1"},
		"budgets cannot be read": {
			gt.Given{a, b, gt.BudgetsForbidden}, undecided + "BudgetsUnreadable zoneawarepoddisruptionbudgets",
		},
		"the ledger is corrupt": {
			gt.Given{a, b, one, gt.Corrupt}, undecided + "LedgerUnusable ledger",
		},
		"a corrupt ledger does not matter without a budget": {gt.Given{a, b, gt.Corrupt}, "200 pod-not-in-scope"},
		"the pod is being decommissioned": {
			gt.Given{a, b, one, gt.Decommissioning("a-0")}, "429 denied: Decommissioning pod/a-0",
		},
		"the pod crashes while it is decommissioned": {
			gt.Given{a.Pod(0, gt.Crashing), b, one, gt.Decommissioning("a-0")}, allowed,
		},
		"a rollout has a reservation": {
			gt.Given{a, b, one, gt.Reserved(ledger.Restart, "b", time.Second)}, "429 denied: GivingWay statefulset/b",
		},
		"the rollout's reservation has expired": {gt.Given{a, b, one, gt.Reserved(ledger.Restart, "b", 0)}, allowed},
		"a pod that is down ignores a reservation": {
			gt.Given{a.Pod(0, gt.NotReady), b, one, gt.Reserved(ledger.Restart, "b", time.Second)}, allowed,
		},
		"the reservation is the drain's own": {gt.Given{a, b, one, gt.Reserved(ledger.Eviction, "a", time.Second)}, allowed},
	}.run(t)
}

func TestEvictionOfAPodWithoutAStatefulSet(t *testing.T) {
	pod := a.Build().Pod(0)
	require.Equal(t, budget.NotInScope, budget.Evict(gt.Given{}.Snapshot(), nil, pod, gt.Now))
	require.Equal(t, "500 sts-no-found: InvalidBudget ZoneAwarePodDisruptionBudget zpdb1",
		describe(budget.Evict(gt.Given{gt.ZoneBudget(1)}.Snapshot(), nil, pod, gt.Now)))
}

func TestEvictionsInZoneMode(t *testing.T) {
	one, two := gt.ZoneBudget(1), gt.ZoneBudget(2)
	percent := func(n int) gt.Part { return gt.Budget(zpdb.Spec{MaxUnavailablePercentage: &n}) }
	const other, spent = "429 denied: OtherZoneDown pod/", "429 denied: BudgetExhausted pod/"
	sharedClaim := gt.Shared(func(l *ledger.Ledger) { l.Claims = []ledger.Claim{gt.Claim(ledger.Restart, "x-1", 0)} })
	evictions{
		"all is well":                                      {gt.Given{a, b, c, one}, allowed},
		"another zone has a pod not Ready":                 {gt.Given{a, b, c.Pod(2, gt.NotReady), two}, other + "c-2"},
		"another zone has a terminating pod that is Ready": {gt.Given{a, b.Pod(1, gt.Terminating), two}, other + "b-1"},
		"another zone has a missing pod":                   {gt.Given{a, b.Missing(1), two}, other + "b-1"},
		"another zone has a pod that is leaving":           {gt.Given{a, b.Resized(2), two}, other + "b-2"},
		"another zone has a pod claimed for a restart": {
			gt.Given{a, b, two, gt.Claimed(ledger.Restart, "b-1", time.Hour)}, other + "b-1",
		},
		"another zone has a pod claimed for an eviction": {
			gt.Given{a, b, two, gt.Claimed(ledger.Eviction, "b-1", 0)}, other + "b-1",
		},
		"another zone has a pod claimed for a downscale": {
			gt.Given{a, b.From(5), two, gt.Intended("b", 3, 2, 0)}, other + "b-7",
		},
		"another zone is decommissioning a pod": {gt.Given{a, b, two, gt.Decommissioning("b-2")}, other + "b-2"},
		"another zone has a pod that is catching up": {
			gt.Given{a, b.Pod(1, gt.Replaced), two, gt.CatchingUp("b-1")}, other + "b-1",
		},
		"a pod that crashes is named first": {
			gt.Given{a, b.Pod(0, gt.NotReady).Pod(2, gt.Crashing), two}, "429 denied: PodFailing pod/b-2",
		},
		"a claim does not pass to a later pod": {
			gt.Given{a, b.Pod(1, gt.Replaced), one, gt.Claimed(ledger.Eviction, "b-1", 0)}, allowed,
		},
		"an intent ends with its generation": {gt.Given{a, b.Resized(3), one, gt.Intended("b", 3, 2, 0)}, allowed},
		"a pod within minReadySeconds counts": {
			gt.Given{a, b.MinReady(60).Pod(0, gt.ReadyFor(time.Second)), one}, other + "b-0",
		},
		"a zone that is not selected is ignored": {gt.Given{a, b, c.Label("app", "cache").Missing(0), one}, allowed},
		"a zone of another group counts":         {gt.Given{a, foreign.Missing(1), two}, other + "x-1"},
		"the claims of another group count":      {gt.Given{a, foreign, two, sharedClaim}, other + "x-1"},

		"the zone has spent its budget": {gt.Given{a.Pod(1, gt.NotReady), b, one}, spent + "a-1"},
		"the default budget is 1":       {gt.Given{a.Missing(1), b, gt.Budget(zpdb.Spec{})}, spent + "a-1"},
		"the zone has budget left":      {gt.Given{a.Pod(1, gt.NotReady), b, two}, allowed},
		"down and missing pods add up":  {gt.Given{a.Pod(1, gt.NotReady).Missing(2), b, two}, spent + "a-1"},
		"a pod that is down and claimed counts once": {
			gt.Given{a.Pod(1, gt.Terminating), b, two, gt.Claimed(ledger.Eviction, "a-1", 0)}, allowed,
		},
		"the pod itself never counts": {gt.Given{a.Pod(0, gt.NotReady), b, one}, allowed},
		"the pod's own claim does not count on a retry": {
			gt.Given{a, b, one, gt.Claimed(ledger.Eviction, "a-0", time.Second)}, allowed,
		},
		"the pod is not named as its own obstacle": {
			gt.Given{a.Pod(0, gt.NotReady).Pod(2, gt.NotReady), b, one}, spent + "a-2",
		},
		"a percentage is rounded down": {gt.Given{gt.Zone("a", 7).Pod(1, gt.NotReady), b, percent(25)}, spent + "a-1"},
		"25% of eight pods allows two": {gt.Given{gt.Zone("a", 8).Pod(1, gt.NotReady), b, percent(25)}, allowed},
		"25% of eight allows one when only seven exist": {
			gt.Given{gt.Zone("a", 8).Missing(1), b, percent(25)}, spent + "a-1",
		},
		"a small percentage still allows one": {gt.Given{a, b, percent(1)}, allowed},
		"a percentage of 0 allows none": {
			gt.Given{a, b, percent(0)}, "403 max-unavailable-0: BudgetZero ZoneAwarePodDisruptionBudget zpdb1",
		},
		"a percentage of no pods allows none": {
			gt.Given{a.Resized(0), b, percent(50)}, "403 max-unavailable-0: BudgetZero ZoneAwarePodDisruptionBudget zpdb1",
		},
	}.run(t)
}

func TestEvictionsInPartitionMode(t *testing.T) {
	one, two := gt.PartitionBudget(1), gt.PartitionBudget(2)
	delayed := gt.Budget(zpdb.Spec{PodNamePartitionRegex: gt.ByOrdinal, CrossZoneEvictionDelay: "10m"})
	marked := func(ago time.Duration) gt.PodState { return gt.Marked(display.Time(gt.Ago(ago))) }
	const spent = "429 denied: BudgetExhausted pod/"
	evictions{
		"the other copy is down":               {gt.Given{a, b.Pod(0, gt.NotReady), one}, spent + "b-0"},
		"the other copy is missing":            {gt.Given{a, b.Missing(0), one}, spent + "b-0"},
		"the other copy is claimed":            {gt.Given{a, b, one, gt.Claimed(ledger.Restart, "b-0", 0)}, spent + "b-0"},
		"other partitions are down or missing": {gt.Given{a, b.Pod(1, gt.NotReady).Missing(2), one}, allowed},
		"partition 10 is not partition 0":      {gt.Given{a, gt.Zone("b", 11).Missing(10), one}, allowed},
		"the pod's own zone is ignored":        {gt.Given{a.Pods(gt.NotReady), b, one}, allowed},
		"a zone is not sized to have the copy": {gt.Given{a, b.From(1), gt.Zone("c", 0), gt.Zone("d", 1), one}, allowed},
		"two copies may be down and one is":    {gt.Given{a, b.Missing(0), c, two}, allowed},
		"two copies may be down and two are":   {gt.Given{a, b.Missing(0), c.Pod(0, gt.Pending), two}, spent + "b-0"},
		"the chosen capture group is what counts": {
			gt.Given{a, b.Missing(0), gt.Budget(zpdb.Spec{PodNamePartitionRegex: `(a|b)-(\d+)`, PodNameRegexGroup: new(2)})},
			spent + "b-0",
		},

		"the copy's ready-time is within the delay": {gt.Given{a, b.Pod(0, marked(9*time.Minute)), delayed}, spent + "b-0"},
		"the copy's ready-time is past the delay":   {gt.Given{a, b.Pod(0, marked(11*time.Minute)), delayed}, allowed},
		"a later Ready transition wins": {
			gt.Given{a, b.Pod(0, marked(time.Hour), gt.ReadyFor(time.Minute)), delayed}, spent + "b-0",
		},
		"without ready-time the transition serves":   {gt.Given{a, b, delayed}, allowed},
		"the delay does not apply to the pod itself": {gt.Given{a.Pod(0, gt.ReadyFor(0)), b, delayed}, allowed},
	}.run(t)
}

func TestARefusalSaysSinceAndUntilWhen(t *testing.T) {
	refusal := evict(gt.Given{a, b.Pod(1, gt.NotReady), gt.ZoneBudget(1)}.Snapshot(), "a-0").Refusal
	require.EqualError(t, refusal,
		"ZoneAwarePodDisruptionBudget zpdb1 lets one zone be down at a time, and b has 1 pod down: pod b-1 is not Ready")
	require.Equal(t, gt.Ago(10*time.Minute), refusal.Since)
	require.Zero(t, refusal.Until)

	snap := gt.Given{a, b, gt.ZoneBudget(1), gt.Claimed(ledger.Eviction, "b-1", 5*time.Second)}.Snapshot()
	require.Equal(t, gt.In(40*time.Second), evict(snap, "a-0").Refusal.Until)
	require.Equal(t, gt.In(40*time.Second), budget.AvailabilityOf(snap, ledger.Restart, gt.Now).NextChange())

	delayed := gt.Budget(zpdb.Spec{PodNamePartitionRegex: gt.ByOrdinal, CrossZoneEvictionDelay: "10m"})
	snap = gt.Given{a, b.Pod(0, gt.ReadyFor(time.Minute)), delayed}.Snapshot()
	require.Equal(t, gt.In(9*time.Minute), evict(snap, "a-0").Refusal.Until)
	require.Equal(t, gt.In(9*time.Minute), budget.AvailabilityOf(snap, ledger.Restart, gt.Now).NextChange())
}

func TestADrainOfEveryPodGetsExactlyTheBudget(t *testing.T) {
	for r := range gt.Seeds(t, 200) {
		limit, size, partitioned := 1+r.IntN(2), 2+r.IntN(4), r.IntN(2) == 0
		given := gt.Given{gt.ZoneBudget(limit)}
		if partitioned {
			given = gt.Given{gt.PartitionBudget(limit)}
		}
		for _, name := range []string{"a", "b", "c"} {
			given = append(given, gt.Zone(name, size).Troubled(r, 12))
		}
		snap := given.Snapshot()
		evicted := map[string]bool{}
		// down counts the pods of a zone, or with an ordinal; -1 stands for any.
		down := func(zone, ordinal int) (n int) {
			for i := range 3 * size {
				z, pod := snap.Zones[i/size], snap.Zones[i/size].Pod(i%size)
				selected := (zone < 0 || zone == i/size) && (ordinal < 0 || ordinal == i%size)
				if selected && (pod == nil || !pod.Up() || evicted[z.PodName(i%size)]) {
					n++
				}
			}
			return n
		}
		for _, i := range r.Perm(3 * size) {
			zone, ordinal := i/size, i%size
			pod := snap.Zones[zone].Pod(ordinal)
			if pod == nil || !pod.Up() {
				continue
			}
			safe := down(-1, -1) == down(zone, -1) && down(zone, -1) < limit
			if partitioned {
				safe = down(-1, ordinal) < limit
			}
			require.Equal(t, safe, evict(snap, pod.Name).Refusal == nil, pod.Name)
			evicted[pod.Name] = safe
			if safe {
				claim(snap, pod.Name)
			}
		}
	}
}

func TestWhichDirectDeletesAreGuarded(t *testing.T) {
	guarding := gt.Edit(func(snap *group.Snapshot) {
		decoded, err := zpdb.Decode([]byte(`{"metadata": {"labels": {"echelon.dev/guard-deletes": "true"}}, ` +
			`"spec": {"selector": {"matchLabels": {}}}}`))
		require.NoError(t, err)
		snap.Budgets = append(snap.Budgets, decoded)
	})
	for name, tc := range map[string]struct {
		given gt.Given
		want  bool
	}{
		"a budget without the label guards no delete": {gt.Given{a, gt.ZoneBudget(1)}, false},
		"a budget with the label guards deletes":      {gt.Given{a, guarding}, true},
		"a pod that was just claimed is not guarded": {
			gt.Given{a, guarding, gt.Claimed(ledger.Restart, "a-0", time.Second)}, false,
		},
		"a delete that could outlast its claim is guarded": {
			gt.Given{a, guarding, gt.Claimed(ledger.Restart, "a-0", 12*time.Second)}, true,
		},
		"a later pod with a claimed pod's name is guarded": {
			gt.Given{a.Pod(0, gt.Replaced), guarding, gt.Claimed(ledger.Restart, "a-0", 0)}, true,
		},
	} {
		snap := tc.given.Snapshot()
		require.Equal(t, tc.want, budget.GuardsDelete(snap, snap.Zones[0].Pod(0), gt.Now), name)
	}
}

func TestADrainReservesTheNextDisruptionDuringARollout(t *testing.T) {
	reserved := ledger.Reservation{For: ledger.Eviction, Zone: "a", Pod: "a-0", Until: gt.In(budget.DrainReservation)}
	for name, tc := range map[string]struct {
		given gt.Given
		want  ledger.Reservation
	}{
		"it reserves when a zone rolls":                       {gt.Given{a, b.Released()}, reserved},
		"it does not reserve when no zone rolls":              {gt.Given{a, b}, ledger.Reservation{}},
		"it does not reserve when the rolling zone is paused": {gt.Given{a, b.Released().Paused()}, ledger.Reservation{}},
		"it leaves the rollout's reservation in place": {
			gt.Given{a, b.Released(), gt.Reserved(ledger.Restart, "b", time.Second)},
			ledger.Reservation{For: ledger.Restart, Zone: "b", Until: gt.In(time.Second)},
		},
		"it renews its reservation before that expires": {
			gt.Given{a, b.Released(), gt.Reserved(ledger.Eviction, "a", 5*time.Second)}, reserved,
		},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.given.Snapshot()
			budget.NoteDrain(snap, budget.NodeDrain{Pod: "a-0", Since: gt.Ago(time.Minute)}, gt.Now)
			require.Equal(t, tc.want, snap.ActiveReservation(gt.Now))
			require.Equal(t, "a-0", snap.Ledger.Drain.Pod)

			noted := *snap
			budget.NoteDrain(snap, budget.NodeDrain{Pod: "a-0", Since: gt.Ago(time.Minute)}, gt.In(time.Second/2))
			require.True(t, snap.SameLedgers(&noted), "a retry costs no write")

			claim(snap, "a-0")
			require.Zero(t, snap.Ledger.Drain)
			require.NotEqual(t, ledger.Eviction, snap.ActiveReservation(gt.Now).For, "the reservation is used up")
		})
	}
}
