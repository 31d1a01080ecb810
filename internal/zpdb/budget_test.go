package zpdb_test

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/zpdb"
	gt "echelon.dev/echelon/test/grouptest"
)

// Object returns the JSON of a budget that has these fields in its spec, besides a selector.
func object(fields string) string {
	spec := strings.TrimSuffix(`"selector": {"matchLabels": {"app": "db"}},`+fields, ",")
	return `{"metadata": {"name": "db"}, "spec": {` + spec + `}}`
}

func TestValidBudgets(t *testing.T) {
	for _, text := range validObjects {
		decoded, err := zpdb.Decode([]byte(text))
		require.NoError(t, err, text)
		require.True(t, decoded.Selector.Selects(a.Build().Labels), text)
		require.False(t, decoded.GuardsDeletes, text)
	}
}

func TestAnInvalidBudgetNamesItsField(t *testing.T) {
	for text, want := range invalidObjects {
		_, err := zpdb.Decode([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func FuzzBudget(f *testing.F) {
	for _, text := range validObjects {
		f.Add(text)
	}
	for text := range invalidObjects {
		f.Add(text)
	}
	snap := gt.Given{a, b.Pods(gt.NotReady)}.Snapshot()
	f.Fuzz(func(t *testing.T, text string) {
		decoded, err := zpdb.Decode([]byte(text))
		if err != nil {
			require.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), err.Error())
			return
		}
		snap := *snap
		snap.Budgets = []*zpdb.Budget{decoded}
		z, pod := snap.Find("a-0")
		verdict := budget.Evict(&snap, z, pod, gt.Now)
		require.Equal(t, verdict.Refusal == nil, verdict.Status() == 200)
		require.Equal(t, len(snap.Covering(pod)) == 0, verdict == budget.NotInScope)
	})
}

const byOrdinal = `"podNamePartitionRegex": "[a-z]+-(\\d+)"`

var validObjects = []string{
	object(``),
	object(`"maxUnavailable": 0`),
	object(`"maxUnavailablePercentage": 100`),
	object(`"maxUnavailablePercentage": 0, ` + byOrdinal),
	object(`"podNamePartitionRegex": "(a|b)-(\\d+)", "podNameRegexGroup": 2`),
	object(`"podNameRegexGroup": 7`),
	object(`"crossZoneEvictionDelay": "0s"`),
	object(`"crossZoneEvictionDelay": "1.5h", ` + byOrdinal),
	`{"spec": {"selector": {"matchLabels": {}}}}`,
}

var invalidObjects = map[string]string{
	`{`:                          "not JSON",
	`{}`:                         "spec is missing",
	`{"spec": {}}`:               "spec.selector.matchLabels is missing",
	`{"spec": {"selector": {}}}`: "spec.selector.matchLabels is missing",

	object(`"maxUnavailable": "25%"`): "spec.maxUnavailable: a string is not allowed",

	object(`"maxUnavailable": -1`):                                          "spec.maxUnavailable: -1",
	object(`"maxUnavailable": 0, "maxUnavailablePercentage": 0`):            "both set",
	object(`"maxUnavailablePercentage": -1`):                                "spec.maxUnavailablePercentage: -1",
	object(`"maxUnavailablePercentage": 101`):                               "spec.maxUnavailablePercentage: 101",
	object(`"maxUnavailablePercentage": 1, ` + byOrdinal):                   "does not apply to partitions",
	object(`"podNamePartitionRegex": "a-(\\d+"`):                            "not an RE2 expression",
	object(`"podNamePartitionRegex": "a-(?:\\d+)"`):                         "no capture group",
	object(`"podNamePartitionRegex": "(a|b)-(\\d+)"`):                       "spec.podNameRegexGroup is missing",
	object(`"podNameRegexGroup": 0, ` + byOrdinal):                          "spec.podNameRegexGroup: 0",
	object(`"podNameRegexGroup": 2, ` + byOrdinal):                          "spec.podNameRegexGroup: 2",
	object(`"crossZoneEvictionDelay": "1d", ` + byOrdinal):                  "is not a duration",
	object(`"crossZoneEvictionDelay": "-1s", ` + byOrdinal):                 "is not a duration",
	object(`"crossZoneEvictionDelay": "1m"`):                                "applies to partitions only",
	object(`"podNamePartitionRegex": "` + strings.Repeat("(a)", 400) + `"`): "longer than",
}
var a, b = gt.Zone("a", 3), gt.Zone("b", 3)
