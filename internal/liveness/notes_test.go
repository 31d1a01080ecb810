package liveness

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhichOfTheOperatorsNotesAreTrusted(t *testing.T) {
	for name, tc := range map[string]struct {
		code   reason.Code
		age    time.Duration
		leased bool
		want   map[string]reason.Code
	}{
		"a note on a failed probe is trusted":                      {reason.PodUnreachable, 0, true, bIsUnreachable},
		"a note on a silent node is trusted without the Leases":    {reason.NodeSilent, 0, false, bIsSilent},
		"a note on a silent node is not trusted against its Lease": {reason.NodeSilent, 0, true, nil},
		"an old note is not trusted":                               {reason.PodUnreachable, 2 * time.Minute, false, nil},
		"a note on something else is ignored":                      {reason.PodFailing, 0, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gt.StartClock()
				leases := NewLeases(func([]string) {})
				if tc.leased {
					leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", 0)})
				}
				snap := gt.Given{a, b}.Snapshot()
				snap.Ledger.Notes = []reason.Reason{{Code: tc.code, Zone: "a", Object: "pod/b-0", Since: gt.Ago(tc.age)}}
				LedgerNotes{leases}.Observe(snap)
				require.Equal(t, tc.want, deadNodes(snap))
			})
		})
	}
}
