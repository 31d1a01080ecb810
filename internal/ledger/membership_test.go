package ledger_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func jsonOf(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func TestALocalZoneIsStoredWithoutItsClusterAndNamespace(t *testing.T) {
	require.JSONEq(t, `{"kind": "statefulsets.apps", "name": "a"}`, jsonOf(t, ledger.ZoneIDOf("a")))
	require.NotContains(t, jsonOf(t, plain.Member()), gt.Namespace)
	require.Equal(t, "restored", plain.Member().StandIn("restored").Namespace)
}

func TestAnObjectOfTheSameNameElsewhereIsAnotherZone(t *testing.T) {
	for name, id := range map[string]ledger.ZoneID{
		"in another cluster":   {Cluster: "west", Kind: ledger.KindStatefulSet, Name: "a"},
		"in another namespace": {Namespace: "test", Kind: ledger.KindStatefulSet, Name: "a"},
		"of another kind":      {Kind: "statefulsets.apps.kruise.io", Name: "a"},
	} {
		t.Run(name, func(t *testing.T) {
			var l ledger.Ledger
			l.PutMember(ledger.Member{ZoneID: id, Absence: ledger.Deleted})
			require.False(t, id.IsLocal() && id.Zone() == "a")
			require.False(t, l.HasLeft("a"))
			l.PutMember(plain.Member())
			require.Len(t, l.Members, 2)
		})
	}
}

func TestMembersAreListedOnceInNameOrderAndCopiesAreLeftAlone(t *testing.T) {
	var l ledger.Ledger
	l.PutMember(gt.Zone("b", 1).Member())
	l.PutMember(gt.Zone("a", 1).Member())
	before := l
	l.PutMember(gt.Zone("b", 5).Member())
	require.Equal(t, []ledger.Member{gt.Zone("a", 1).Member(), gt.Zone("b", 5).Member()}, l.Members)
	require.Equal(t, 1, before.Members[1].Replicas)
}

func TestAStoredMemberKeepsWhatTheRulesNeedOfItsStatefulSet(t *testing.T) {
	zone := gt.Zone("a", 3).Mirroring("fleet").From(4).MinReady(30).Paced("12h").Downscaled(time.Hour).
		Annotate(settings.KeyShare, "1.5").Annotate(settings.KeyOrder, "2").Annotate(settings.KeySoak, "1h")
	var stored ledger.Member
	require.NoError(t, json.Unmarshal([]byte(jsonOf(t, zone.Member())), &stored))
	require.Equal(t, zone.Member(), stored, "or else every reconcile would write the ledger again")

	was, standIn := zone.Build().Workload, stored.StandIn(gt.Namespace)
	require.Equal(t, ledger.DescriptionOf(was), ledger.DescriptionOf(standIn))
	require.Equal(t, group.KeyOf(was), group.KeyOf(standIn))
	require.Equal(t, []workload.Span{{First: 4, End: 4 + was.Replicas}}, standIn.Spans())
	require.True(t, standIn.Shares())
}

func TestDecommissionsQueueBehindTheActiveOne(t *testing.T) {
	first := ledger.Decommission{Pod: "a-2"}
	second := ledger.Decommission{Pod: "a-b-2"}
	third := ledger.Decommission{Pod: "c-2"}
	var l ledger.Ledger
	for _, d := range []ledger.Decommission{first, second, second, third, first} {
		l.AddDecommission(d)
	}
	require.Equal(t, ledger.Ledger{Decommissioning: ledger.Decommissioning{Decommission: first,
		Queued: []ledger.Decommission{second, third}}}, l)

	l.CatchUps = []ledger.CatchUp{{Pod: "a-0"}, {Pod: "a-b-0"}}
	before := l
	l.DropWorkOn("a")
	want := ledger.Ledger{
		Decommissioning: ledger.Decommissioning{Decommission: second, Queued: []ledger.Decommission{third}},
		Disruptions:     ledger.Disruptions{CatchUps: []ledger.CatchUp{{Pod: "a-b-0"}}},
	}
	require.Equal(t, want, l, "the zone a-b is not the zone a")
	require.Equal(t, []ledger.Decommission{first, second, third}, before.Decommissions())
}
