package status_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
	st "echelon.dev/echelon/test/statustest"
)

func TestStateWithAbsentZonesAndDeadNodes(t *testing.T) {
	a, b := gt.Zone("a", 2), gt.Zone("b", 2)
	onNode := b.Pod(1, gt.OnNode("n1"))
	blocked := gt.Edit(func(snap *group.Snapshot) {
		snap.Liveness.Blocked = []*reason.Reason{{Code: reason.ProbesBlocked, Zone: "b", Object: "statefulset/b",
			Advisory: true}}
	})
	for name, tc := range map[string]struct {
		given gt.Given
		want  string
	}{
		"a deleted zone without pods": {gt.Given{a, b.Vanished(0)}, "Blocked, ZoneAbsent pod/b-0, ZoneAbsent statefulset/b"},
		"a deleted zone whose pods are up": {gt.Given{a, b.Pods(gt.Orphaned).Deleted(0)},
			"Settled, ZoneAbsent statefulset/b"},
		"a forgotten zone": {gt.Given{a, b.Vanished(0), gt.Forgotten("b")}, "Settled"},
		"a Ready pod on a silent node": {gt.Given{a, onNode, gt.DeadNode("n1", reason.NodeSilent)},
			"Blocked, NodeSilent pod/b-1"},
		"a Ready pod that is unreachable": {gt.Given{a, onNode, gt.DeadNode("n1", reason.PodUnreachable)},
			"Degraded, PodUnreachable pod/b-1"},
		"probes that are blocked": {gt.Given{a, b, blocked}, "Settled, ProbesBlocked statefulset/b"},
		"a rollout at a data partition's last copy": {gt.Given{a.Released().Pod(0, gt.Updated), gt.Zone("b", 1),
			gt.PartitionBudget(1)}, "Rolling, LastCopy pod/a-1"},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, tc.want, brief(st.Assess(group.Reading{}, tc.given))) })
	}
}

func TestTheCLINamesADeadNodeThatOnlyTheOperatorHasSeen(t *testing.T) {
	zones := gt.Given{gt.Zone("a", 2).Released(), gt.Zone("b", 2).Pod(1, gt.OnNode("n1"))}
	operator := st.Snapshot(group.Reading{}, zones, gt.DeadNode("n1", reason.NodeSilent))
	_, notes := operator.Complete(operator.Explain(gt.Now), nil, gt.Now, gt.Now)

	seen := st.Assess(group.Reading{}, zones, gt.Ledger(func(l *ledger.Ledger) { l.Notes = notes }))
	require.Equal(t, "Blocked, NodeSilent pod/b-1", brief(seen))
	require.Contains(t, seen.Reasons[0].Message, "node n1")
}

func TestAnAbsentZoneIsAnnouncedOnceAfterADelay(t *testing.T) {
	var events emitted
	reporter := status.NewReporter(slog.New(slog.DiscardHandler), &events)
	snap := gt.Given{gt.Zone("a", 1), gt.Zone("b", 1).Vanished(0)}.Snapshot()
	again := reporter.Report(snap, ledgersync.Absences(snap), gt.Now)
	require.Empty(t, events, "a StatefulSet that is replaced is back in a moment")
	for _, at := range []time.Time{again, gt.In(time.Minute)} {
		reporter.Report(snap, ledgersync.Absences(snap), at)
		require.Equal(t, emitted{ledgersync.Absences(snap)[0].Message}, events)
	}
}

func TestTheReporterDoesNotRepeatThatProbesAreBlocked(t *testing.T) {
	var events emitted
	reporter, snap := status.NewReporter(slog.New(slog.DiscardHandler), &events), gt.Given{gt.Zone("a", 1)}.Snapshot()
	for _, at := range []time.Time{gt.Now, gt.In(time.Hour)} {
		reporter.Report(snap, []*reason.Reason{reason.New(reason.ProbesBlocked, "a", "statefulset/a", "blocked")}, at)
	}
	require.Empty(t, events)
}

func TestAGroupThatCannotBeShownLeavesTheOthersOnTheBoard(t *testing.T) {
	var board status.Board
	broken := st.Snapshot(group.Reading{}, gt.Zone("x", 1).InGroup("broken"))
	broken.Snapshot.Zones[0].Workload = nil
	board.Post(broken, nil)
	board.Post(st.Snapshot(group.Reading{}, gt.Zone("a", 1)), nil)
	groups := board.Report(gt.Now).Groups
	require.Len(t, groups, 1)
	require.Equal(t, gt.Group, groups[0].Name)
}
