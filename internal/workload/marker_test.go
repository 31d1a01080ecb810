package workload_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAMarkerIsReadAsItWasWritten(t *testing.T) {
	const text = `{"group":"db","uid":"set-a","sequence":7,"decommission":"a-2","catchingUp":true}`
	want := workload.Marker{Group: "db", UID: "set-a",
		Progress: workload.Progress{Sequence: 7, Decommission: "a-2", CatchingUp: true}}
	require.JSONEq(t, text, want.String())
	require.Equal(t, want, plain.Annotate("state.echelon.dev/ledger", text).Build().Marker)
}

func TestAnInvalidMarkerIsIgnoredAndNotReported(t *testing.T) {
	for name, text := range map[string]string{
		"an empty text":               ``,
		"a text that is cut off":      `{"group":"db","sequence":3`,
		"null":                        `null`,
		"no sequence":                 `{"group":"db"}`,
		"a negative sequence":         `{"group":"db","sequence":-1}`,
		"a sequence that cannot grow": `{"group":"db","sequence":9223372036854775807}`,
		"a field of the wrong type after a valid sequence": `{"sequence":3,"group":7}`,
	} {
		t.Run(name, func(t *testing.T) {
			z := plain.Annotate(settings.KeyMarker, text).Build()
			require.Zero(t, z.Marker)
			require.Empty(t, z.Problems)
		})
	}
}

func TestWritingAMarkerDoesNotInvalidateAPlan(t *testing.T) {
	require.True(t, plain.Build().SameSpec(plain.RecordedIn(gt.Group, workload.Progress{Sequence: 2}).Build().Workload))
}
