package ledgerstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
	gt "echelon.dev/echelon/test/grouptest"
)

const noon = `{"lastDownscaled":"2026-03-04T12:00:00Z"}`

func TestABadEntryOfTheTrackerDoesNotAffectTheOthers(t *testing.T) {
	tracker := NewTracker(expect(t, exchange{verb: "get", data: map[string]string{
		"sound": noon, "blank": `{}`, "text": `yesterday`, "time": `{"lastDownscaled":"noon"}`,
	}}).in, &fakePermissions{}, "zones")
	entries, err := tracker.Read(t.Context(), "prod")
	require.NoError(t, err)
	require.Equal(t, gt.Now, entries["sound"].At)
	require.NoError(t, entries["sound"].Err)
	require.Zero(t, entries["blank"])
	require.ErrorContains(t, entries["text"].Err, `key text of ConfigMap zones: "yesterday"`)
	require.ErrorContains(t, entries["time"].Err, "key time of ConfigMap zones")
	require.Equal(t, entries, tracker.Peek("prod"))
	require.Empty(t, tracker.Peek("test"))
}

func TestATrackerThatIsAbsentOrForbiddenBlocksNothing(t *testing.T) {
	for _, answer := range []error{notFound, forbidden} {
		tracker := NewTracker(expect(t, exchange{verb: "get", err: answer}).in, &fakePermissions{}, "zones")
		entries, err := tracker.Read(t.Context(), "prod")
		require.NoError(t, err)
		require.Empty(t, entries)
	}
	tracker := NewTracker(expect(t, exchange{verb: "get", err: timedOut}).in, &fakePermissions{}, "zones")
	_, err := tracker.Read(t.Context(), "prod")
	require.ErrorIs(t, err, timedOut)
}

func TestWritingToTheTracker(t *testing.T) {
	other := func() exchange { return exchange{verb: "get", data: map[string]string{"b": "kept"}} }
	for name, tc := range map[string]struct {
		exchanges []exchange
		want      map[string]string
	}{
		"a new tracker lists only the zone that shrank": {[]exchange{absent, {verb: "create"}}, map[string]string{"a": noon}},
		"a tracker without data gets the entry": {
			[]exchange{{verb: "get"}, {verb: "update"}}, map[string]string{"a": noon},
		},
		"a write that conflicts is retried": {
			[]exchange{
				absent, {verb: "create", err: exists}, other(), {verb: "update", err: conflict}, other(), {verb: "update"},
			},
			map[string]string{"a": noon, "b": "kept"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := expect(t, tc.exchanges...)
				local := gt.In(time.Millisecond).In(time.FixedZone("", 3600))
				require.NoError(t, NewTracker(api.in, &fakePermissions{}, "zones").Write(t.Context(), "prod", "a", local))
				last := api.written[len(api.written)-1]
				require.Equal(t, "zones", last.Name)
				require.Equal(t, tc.want, last.Data)
			})
		})
	}
	tracker := NewTracker(expect(t, exchange{verb: "get", err: forbidden}).in, &fakePermissions{}, "zones")
	err := tracker.Write(t.Context(), "prod", "a", gt.Now)
	require.ErrorIs(t, err, forbidden)
}

func TestAForbiddenTrackerIsNotAskedAgain(t *testing.T) {
	tracker := NewTracker(expect(t, exchange{verb: "get", err: forbidden}).in, &fakePermissions{withheld: true}, "zones")
	for range 2 {
		require.ErrorIs(t, tracker.Write(t.Context(), "prod", "a", gt.Now), reason.ErrForbidden)
		entries, err := tracker.Read(t.Context(), "prod")
		require.NoError(t, err)
		require.Empty(t, entries)
	}
}

func TestTheTrackerNeverGoesBackInTime(t *testing.T) {
	stored := func(entry string) exchange { return exchange{verb: "get", data: map[string]string{"a": entry}} }
	const later, earlier = `{"lastDownscaled":"2026-03-04T12:00:01Z"}`, `{"lastDownscaled":"2026-03-04T11:59:59Z"}`
	update := exchange{verb: "update"}
	for name, exchanges := range map[string][]exchange{
		"a later entry stays":                 {stored(later)},
		"a later entry that won a race stays": {stored(earlier), {verb: "update", err: conflict}, stored(later)},
		"an earlier entry is replaced":        {stored(earlier), update},
		"a bad entry is replaced":             {stored("noon"), update},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tracker := NewTracker(expect(t, exchanges...).in, &fakePermissions{}, "zones")
				require.NoError(t, tracker.Write(t.Context(), "prod", "a", gt.Now))
			})
		})
	}
}
