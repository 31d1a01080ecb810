package status_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
	st "echelon.dev/echelon/test/statustest"
)

func TestAReportNamesTheChecksAndNothingThatTheyHold(t *testing.T) {
	g := st.Quorum()
	require.Equal(t, []status.Check{
		{Name: "safeToStop", Type: "http", FromPeers: true}, {Name: "isLeader", Type: "query"},
		{Name: "stepDown", Type: "exec"},
	}, g.RolloutGroup.Checks)
	require.Equal(t, []string{"etcd-1"}, g.RolloutGroup.Leaders)
	text, err := json.Marshal(g)
	require.NoError(t, err)
	require.NotContains(t, string(text), st.Secret)
}

func TestAReportCountsTheVoters(t *testing.T) {
	zone, quorum := gt.Zone("db", 3), gt.RolloutGroup(gt.Quorum)
	for name, tc := range map[string]struct {
		given gt.Given
		want  *status.Quorum
	}{
		"all are up":      {gt.Given{zone, quorum}, &status.Quorum{Voters: 3, Up: 3, Majority: 2}},
		"one is missing":  {gt.Given{zone.Missing(1), quorum}, &status.Quorum{Voters: 3, Up: 2, Majority: 2}},
		"one was removed": {gt.Given{zone, quorum, gt.RemovedVoters("db", 3)}, &status.Quorum{Voters: 4, Up: 3, Majority: 3}},
		"no quorum":       {gt.Given{zone, gt.RolloutGroup(gt.Topology)}, nil},
	} {
		require.Equal(t, tc.want, st.Assess(group.Reading{}, tc.given).RolloutGroup.Quorum, name)
	}
	require.Nil(t, st.Assess(group.Reading{}, zone).RolloutGroup)
}

func TestAReportShowsDesiredReplicasUntilTheZoneHasThem(t *testing.T) {
	for desired, pending := range map[string]bool{"": false, "3": false, "5": true} {
		g := st.Assess(group.Reading{}, gt.Zone("db", 3).Annotate(settings.KeyDesired, desired), gt.RolloutGroup(gt.Quorum))
		require.Equal(t, pending, g.Zones[0].DesiredByAnnotation, desired)
	}
}
