package status_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	gt "echelon.dev/echelon/test/grouptest"
	st "echelon.dev/echelon/test/statustest"
)

func TestAFaultIsPlacedInTheZoneOfTheFailingPod(t *testing.T) {
	rolling, other := gt.Zone("a", 2).Released(), gt.Zone("b", 2)
	failing := st.Assess(group.Reading{}, rolling, other.Pod(1, gt.Crashing))
	require.Equal(t, "Blocked, PodFailing pod/b-1", brief(failing))
	require.Equal(t, "b", failing.Reasons[0].Zone)
	require.Regexp(t, "^a is held up: ", failing.Reasons[0].Message)

	starting := st.Assess(group.Reading{}, rolling, other.Pod(1, gt.Starting))
	require.Equal(t, "Rolling, OtherZoneDown pod/b-1", brief(starting))
	require.Equal(t, "a", starting.Reasons[0].Zone, "a wait stays in the zone that waits")
}

func TestARefusedUndoIsReportedAndBlocksNothing(t *testing.T) {
	zone := gt.Zone("a", 2)
	g := st.Assess(group.Reading{}, zone, gt.Ledger(func(l *ledger.Ledger) {
		l.NoteCancellation(zone.Build().Pod(1), podcall.ErrCannotUndo, gt.Now)
	}))
	require.Equal(t, "Settled, StillPrepared pod/a-1", brief(g))
	require.Contains(t, g.Reasons[0].Message, podcall.ErrCannotUndo.Error())
}
