package ledgerstore

import (
	"os"
	"reflect"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// golden decodes a file that stands for the ledgers in clusters, and requires that it is written back as it was.
func golden(t *testing.T, file string) (l ledger.Ledger, edition Edition) {
	t.Helper()
	stored, err := os.ReadFile("../../testdata/" + file)
	require.NoError(t, err)
	l, edition, err = Decode(dataWith(string(stored)))
	require.NoError(t, err)

	data, err := Encode(l, edition)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), data[DataKey])
	causes := []ledger.Cause{l.Claims[0].Cause, l.Claims[1].Cause, l.Claims[2].Cause}
	require.Equal(t, []ledger.Cause{ledger.Restart, ledger.Eviction, ledger.Downscale}, causes)
	require.Equal(t, reason.OutsideWindow, l.Promotion.Gate)
	return l, edition
}

// The file is what the first release wrote. It is never changed.
func TestFormat1IsReadWithoutLoss(t *testing.T) {
	l, edition := golden(t, "ledger-v1.json")
	require.Zero(t, edition)
	require.Subset(t, unset(reflect.ValueOf(l), "Ledger"),
		[]string{"Ledger.Membership.Members", "Ledger.Membership.Hold", "Ledger.Decommissioning.Queued"})
}

// No field of a released file is ever changed or removed. The newest file fills every field.
func TestFormat1WithTheOrdinalsOfACleanupIsReadWithoutLoss(t *testing.T) {
	l, _ := golden(t, "ledger-v1-cleanup.json")
	require.Empty(t, unset(reflect.ValueOf(l), "Ledger"), "the newest file has to fill every field")
}

func TestFormat1WithSeveralClustersIsReadWithoutLoss(t *testing.T) {
	l, _ := golden(t, "ledger-v1-clusters.json")
	require.True(t, l.Questions[0].Open())
}

// A field that holds a name and that Seen leaves out would make one cluster take another's pod for its own.
func TestEveryNameInALedgerIsSeenWithItsCluster(t *testing.T) {
	stored, _ := golden(t, "ledger-v1-cleanup.json")
	seen := stored.Seen(workload.Viewpoint{From: "south", To: "west"})
	require.Equal(t, stored, seen.Seen(workload.Viewpoint{From: "west", To: "south"}))
	require.Equal(t, stored.DisplayOf["west"], seen.Display)

	seen.Members, seen.Consultation, seen.Display, seen.DisplayOf = nil, ledger.Consultation{}, ledger.Display{}, nil
	data, err := Encode(seen, Edition{})
	require.NoError(t, err)
	require.Empty(t, regexp.MustCompile(`["/]db-[a-z](-\d{1,2})?"`).FindAllString(data[DataKey], -1))
}

func TestFormat1WithUpdatesInPlaceIsReadWithoutLoss(t *testing.T) {
	l, _ := golden(t, "ledger-v1-in-place.json")
	require.True(t, l.Members[0].Reserved.Has(4))
	require.True(t, l.Zones["db-a"].InPlace.Ways["db-a-5d8f"].Disrupts)
}

func TestFormat1WithOtherKindsIsReadWithoutLoss(t *testing.T) {
	l, _ := golden(t, "ledger-v1-kinds.json")
	require.Equal(t, "deployments.apps/west:db-a", l.Members[0].Zone())
}

func TestFormat1WithARolloutGroupIsReadWithoutLoss(t *testing.T) {
	l, _ := golden(t, "ledger-v1-rollout-group.json")
	require.Equal(t, []int{12}, l.Zones["db-a"].RemovedVoters)
	require.Equal(t, "db-a-5d8f", l.Operations()[0].Revisions[0].From)
}

func TestALedgerWithoutAHistoryStartsOneWithItsLastOperation(t *testing.T) {
	l, _ := golden(t, "ledger-v1.json")
	first := l.Last
	for i := range ledger.MaxHistory - 1 {
		op := ledger.PastOperation{Operation: ledger.Operation{Summary: strconv.Itoa(i)}}
		l.AddOperation(op)
		l.AddOperation(op) // A repeated write adds nothing.
	}
	require.Len(t, l.History, ledger.MaxHistory)
	require.Equal(t, first, l.History[0].Operation)

	l.AddOperation(ledger.PastOperation{Operation: ledger.Operation{Summary: "newest"}})
	require.Equal(t, []string{"0", "newest", "newest"},
		[]string{l.History[0].Summary, l.History[ledger.MaxHistory-1].Summary, l.Last.Summary})
}

func TestFormat1WithPodsThatAreDownIsReadWithoutLoss(t *testing.T) {
	l, _ := golden(t, "ledger-v1-down-pods.json")
	require.Equal(t, map[string]int{"db-a": 4}, l.Targets)
	require.Equal(t, "admin", l.Zones["db-a"].ForgottenPods[8].By)
	require.True(t, l.Zones["db-a"].LeftPrepared.Ordinals.Has(11))
}

func TestFormat1WithTheListOfZonesIsReadWithoutLoss(t *testing.T) {
	l, edition := golden(t, "ledger-v1-members.json")
	require.EqualValues(t, 412, edition.Serial)
	require.Equal(t, reason.LedgerRebuilt, l.Hold.Code)
	member := l.Members[0]
	require.Equal(t, ledger.KindStatefulSet, member.Kind)
	require.Equal(t, ledger.Relabelled, member.Absence)
	require.Equal(t, "1.5", member.Share.String())
	require.Equal(t, 12*time.Hour, member.ZonePause)
}

// unset lists the paths of the values that are zero.
func unset(v reflect.Value, path string) (paths []string) {
	switch {
	case v.IsZero():
		return []string{path}
	case v.Kind() == reflect.Slice, v.Kind() == reflect.Map:
		for _, element := range v.Seq2() {
			paths = append(paths, unset(element, path+"[]")...)
		}
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for field, value := range v.Fields() {
			if field.IsExported() {
				paths = append(paths, unset(value, path+"."+field.Name)...)
			}
		}
	}
	return paths
}

func TestEveryFieldOfAZonesEntryTakesPartInItsComparison(t *testing.T) {
	l, _ := golden(t, "ledger-v1-cleanup.json")
	full := l.Members[0]
	require.True(t, full.Equal(l.Members[0]))
	for _, field := range reflect.VisibleFields(reflect.TypeOf(full)) {
		changed := full
		reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index).SetZero()
		require.False(t, full.Equal(changed), field.Name)
	}
}
