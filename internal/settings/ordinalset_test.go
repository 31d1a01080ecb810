package settings_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAnOrdinalSetHasOneForm(t *testing.T) {
	for text, want := range map[string]settings.OrdinalSet{
		"":              "",
		"none":          "",
		"3":             "3",
		"3-3":           "3",
		"5, 1,3 - 4":    "1,3-5",
		"1-9,2-3,9":     "1-9",
		`[1, "3-5"]`:    "1,3-5",
		"0-2147483647":  "0-2147483647",
		"2147483647,07": "7,2147483647",
	} {
		set, err := settings.ParseOrdinalSet(text)
		require.NoError(t, err, text)
		require.Equal(t, want, set, text)
	}
}

func TestAMalformedOrdinalSetIsRefusedWithTheEntry(t *testing.T) {
	for _, entry := range []string{"-1", "5-3", "1-", "1-2-3", "1.5", "two", "+1", "0-2147483648", "1 2"} {
		_, err := settings.ParseOrdinalSet("0," + entry)
		require.ErrorContains(t, err, `has "`+entry+`", which is neither`)
	}
	_, err := settings.ParseOrdinalSet(strings.Repeat("1,", 1000) + "1")
	require.ErrorContains(t, err, "join them into ranges")
}

func TestAStoredOrdinalSetMayHaveMoreEntriesThanAWrittenOne(t *testing.T) {
	var ranges []settings.OrdinalRange
	for i := range 1500 {
		ranges = append(ranges, settings.OrdinalRange{First: 2 * i, Last: 2 * i})
	}
	var read settings.OrdinalSet
	text, err := json.Marshal(settings.OrdinalSetOf(ranges...))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &read))
	require.Equal(t, settings.OrdinalSetOf(ranges...), read)
}

func TestUnionAndDifferenceOfOrdinalSetsHoldForEachOrdinal(t *testing.T) {
	for r := range gt.Seeds(t, 500) {
		a, b := gt.AnyOrdinals(r), gt.AnyOrdinals(r)
		cut := settings.OrdinalRange{First: r.IntN(10), Last: r.IntN(10)}
		for ordinal := range 12 {
			require.Equal(t, a.Has(ordinal) || b.Has(ordinal), a.With(b).Has(ordinal))
			isCut := cut.First <= ordinal && ordinal <= cut.Last
			require.Equal(t, a.Has(ordinal) && !isCut, a.Without(cut).Has(ordinal), "%s without %v", a, cut)
		}
	}
}
