package deadends

import (
	"flag"
	"iter"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/status"
)

var (
	every      = flag.Int("every", 67, "run one case in that many")
	part       = flag.Int("part", 0, "which of those cases to run, from 0 to one less than -every")
	everyOrder = flag.Bool("every-order", false, "run three zones in each of their orders")
	only       = flag.String("only", "", "run only the cases with a RolloutGroup (groups), or without one (zones)")
	replay     = flag.String("case", "", "run only the case of that name, with a trace")
)

// tally counts the cases with one outcome, and keeps the one with the shortest name.
type tally struct {
	cases   int
	example string
}

func TestEveryCaseConvergesOrEndsInAdviceThatWorks(t *testing.T) {
	if *replay != "" {
		c, err := Parse(*replay)
		require.NoError(t, err)
		outcome := Run(c, t.Output())
		require.True(t, outcome.Passed(), "%s: %s", outcome.Verdict, outcome.Detail)
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1600)) // Little stays alive, so the default collects all the time.
	require.Contains(t, []string{"", "zones", "groups"}, *only)
	if *only != "groups" {
		t.Run("zones", func(t *testing.T) { report(t, search(Cases(*everyOrder), *every)) })
	}
	if *only != "zones" {
		t.Run("groups", func(t *testing.T) { report(t, search(GroupCases(), *every)) })
	}
}

func report(t *testing.T, tallies map[Outcome]tally) {
	t.Helper()
	byCount := func(a, b Outcome) int { return tallies[b].cases - tallies[a].cases }
	for _, outcome := range slices.SortedFunc(maps.Keys(tallies), byCount) {
		if found := tallies[outcome]; outcome.Passed() {
			t.Logf("%d %s", found.cases, outcome.Verdict)
		} else {
			t.Errorf("%d %s (%s): make search CASE=%s", found.cases, outcome.Verdict, outcome.Detail, found.example)
		}
	}
}

// search runs one case in every so many, on all cores.
func search(cases iter.Seq[Case], every int) map[Outcome]tally {
	var mu sync.Mutex
	var workers sync.WaitGroup
	tallies, queue := map[Outcome]tally{}, make(chan Case, 1024)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for c := range queue {
				outcome, name := Run(c, nil), c.String()
				mu.Lock()
				found := tallies[outcome]
				found.cases++
				if found.example == "" || len(name) < len(found.example) {
					found.example = name
				}
				tallies[outcome] = found
				mu.Unlock()
			}
		})
	}
	n := 0
	for c := range cases {
		if n%every == *part {
			queue <- c
		}
		n++
	}
	close(queue)
	workers.Wait()
	return tallies
}

func TestEveryTwoOptionsMeetInATable(t *testing.T) {
	for _, among := range [][]factor{zoneFactors, groupFactors} {
		rows := pairwise(among, 0)
		for _, p := range allPairs(among) {
			require.True(t, slices.ContainsFunc(rows, p.in), "%+v", p)
		}
	}
}

func TestEveryListOfPodsIsEnumerated(t *testing.T) {
	const n = len(groupPodLetters)
	const ofFour = n * (n + 1) * (n + 2) * (n + 3) / 24
	lists := slices.Sorted(podLists())
	require.Len(t, slices.Compact(lists), n+n*n+n*n*n+ofFour+ofFour*(n+4)/5)
}

func TestEveryGroupIsEnumerated(t *testing.T) {
	const zones = 10 + 10*10
	count := func(everyOrder bool) (n int) {
		for range groups(everyOrder) {
			n++
		}
		return n
	}
	require.Equal(t, zones+zones*zones+zones*zones*zones, count(true))
	require.Equal(t, zones+zones*zones+zones*(zones+1)*(zones+2)/6, count(false))
}

func TestACaseIsFoundByItsName(t *testing.T) {
	for _, row := range pairwise(zoneFactors, 0) {
		c := Case{[]string{"rC", "L"}, row}
		parsed, err := Parse(c.String())
		require.NoError(t, err)
		require.Equal(t, c, parsed)
	}
	for _, name := range []string{"", "rx:", "r--r:", "rrr:", "r:unknown", "b:", "rrrrrr:quorum"} {
		_, err := Parse(name)
		require.Error(t, err, name)
	}
}

func TestNoCaseHasAnInvalidSetting(t *testing.T) {
	for _, row := range pairwise(zoneFactors, 0) {
		w := newWorld(Case{[]string{"r", "r"}, row}, nil)
		require.Empty(t, status.Problems(w.snapshot(), w.now), row.String())
	}
	for _, row := range pairwise(groupFactors, 0) {
		row[ownBudget], row[removedVoters], row[placement] = quorum|topology, 0, 0
		w := newWorld(Case{[]string{"rrr"}, row}, nil)
		require.Empty(t, status.Problems(w.snapshot(), w.now), row.String())
	}
}

// These cases are too rare for the fixed sample to hold one of their kind.
func TestRareCasesConverge(t *testing.T) {
	for what, name := range map[string]string{
		"a cancellation fails on a lost node": "Lp-Pp:zero,ordered,delay,unready-when-draining,decommission",
		"a pod stays prepared on a lost node": "P-lL-cL:grow,ordered,unready-when-draining,decommission,pause,leader," +
			"by-hand,hung",
		"a Ready pod is above a leaving one": "R-pr-Ur:zero,ordered,prepare,unready-when-draining,decommission,step," +
			"pause,leader,two-at-once,upscale-unseen",
		"a missing pod needs no preparation": "PU-Uc:zero,ordered,prepare,delay,zone-budget,after-restart,upscale-seen," +
			"hung,lost-terminating,revision-finished",
		"a Pending pod holds an outdated one": "BuPur:prepare,hung,lost-terminating,topology,unlabelled-node,first-leads",
		"a leader hands over to the next pod": "rRR:drain-last,topology,one-zone,last-leads,step-down",
	} {
		c, err := Parse(name)
		require.NoError(t, err)
		outcome := Run(c, nil)
		require.True(t, outcome.Passed(), "%s: %s: %s", what, outcome.Verdict, outcome.Detail)
	}
}
