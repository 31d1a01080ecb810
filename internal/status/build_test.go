package status_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
	st "echelon.dev/echelon/test/statustest"
)

func TestANewGroupWhosePodsCrashIsNotScaling(t *testing.T) {
	zone := gt.Zone("a", 1).Pods(gt.Crashing, gt.Starting).Resized(3)
	require.Equal(t, status.Degraded, st.Snapshot(group.Reading{}, zone).State(nil))
}

func TestAZoneShrinksAfterItsDelayAndThePauseBetweenZones(t *testing.T) {
	in := st.Snapshot(st.Asks(7), gt.Zone("a", 8).Mirroring("db").Delayed("15s"),
		gt.Recorded("a", func(r *ledger.Record) {
			r.Delayed, r.DelayEnds = r.Delayed.With(gt.HookURL, []int{7}), gt.In(15*time.Second)
		}))
	pause := reason.New(reason.PauseBetweenZones, "a", "statefulset/b", "").Ending(gt.In(55 * time.Second))
	require.Equal(t, gt.In(15*time.Second), in.Build(nil, gt.Now).Zones[0].ShrinksAt)
	require.Equal(t, pause.Until, in.Build([]*reason.Reason{pause}, gt.In(20*time.Second)).Zones[0].ShrinksAt)
	require.Zero(t, in.Build(nil, gt.In(time.Minute)).Zones[0].ShrinksAt)
}

func TestTheSettingThatHoldsTheCountIsNamed(t *testing.T) {
	zone := gt.Zone("a", 2).Mirroring("db")
	for want, g := range map[string]status.Group{
		"min-replicas":   st.Assess(st.Asks(0), zone.Annotate(settings.KeyMinReplicas, "2")),
		"max-replicas":   st.Assess(st.Asks(9), zone.Annotate(settings.KeyMaxReplicas, "2")),
		"force-replicas": st.Assess(st.Asks(9), zone.Annotate(settings.KeyForce, "2")),
	} {
		require.Equal(t, want, g.Zones[0].HeldBy)
		require.Equal(t, "2 pods Ready in 1 zone; "+want+" holds the count", g.Cause)
	}
	require.Empty(t, st.Assess(st.Asks(2), gt.Zone("a", 2).Annotate(settings.KeyForce, "5")).Zones[0].HeldBy,
		"the annotation has no effect on a zone that Echelon does not scale")
	require.Empty(t, st.Assess(st.Asks(2), zone.Annotate(settings.KeyMinReplicas, "2")).Zones[0].HeldBy)
}

func TestNumbersInNamesAreSortedByValue(t *testing.T) {
	want := []string{"db", "store", "store-3", "store-3-b", "store-10", "store-a"}
	var groups []status.Group
	for _, name := range slices.Backward(want) {
		groups = append(groups, status.Group{Name: name, Zones: []status.Zone{{}}})
	}
	for i, g := range status.NewReport(groups, gt.Now).Groups {
		require.Equal(t, want[i], g.Name)
	}
}
