package ledgerstore

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	gt "echelon.dev/echelon/test/grouptest"
)

func dataWith(text string) map[string]string { return map[string]string{DataKey: text} }

// unreadable holds data that this release cannot read as a ledger, each with a phrase that the error has to contain.
var unreadable = map[string]struct {
	data map[string]string
	want string
}{
	"a newer format":                  {dataWith(`{"version": 2}`), "format 2 is newer"},
	"a newer format with other types": {dataWith(`{"claims": {"a-0": true}, "version": 2}`), "format 2 is newer"},
	"someone else's ConfigMap":        {map[string]string{"config.yaml": "a: b"}, "someone else's"},
	"an empty key":                    {dataWith(``), "corrupt"},
	"text that is cut off":            {dataWith(`{"version": 1, "claims": [{"pod": "a-`), "corrupt"},
	"null":                            {dataWith(`null`), "no version"},
	"no version":                      {dataWith(`{"claims": []}`), "no version"},
	"a version in quotes":             {dataWith(`{"version": "1"}`), "corrupt"},
	"a field of the wrong type":       {dataWith(`{"version": 1, "claims": 3}`), "corrupt"},
	"an invalid time":                 {dataWith(`{"version": 1, "claims": [{"at": "noon"}]}`), "corrupt"},
	"a claim without a time": {
		dataWith(`{"version": 1, "claims": [{"pod": "a-0", "uid": "u", "cause": "eviction"}]}`), "claim on a-0",
	},
	"a member without a name":       {dataWith(`{"version": 1, "members": [{"replicas": 3}]}`), "lacks its name"},
	"a member with a negative size": {dataWith(`{"version": 1, "members": [{"name": "a", "replicas": -3}]}`), "negative"},
	"prepared pods out of order": {
		dataWith(`{"version": 1, "zones": {"a": {"delayed": {"ordinals": [2, 1]}}}}`), "do not ascend",
	},
	"cancelling pods out of order": {
		dataWith(`{"version": 1, "zones": {"a": {"recalled": {"ordinals": [2, 1]}}}}`), "do not ascend",
	},
	"a negative ordinal": {dataWith(`{"version": 1, "zones": {"a": {"shutdown": {"ordinals": [-1]}}}}`), "do not ascend"},
	"a span that ends before it begins": {
		dataWith(`{"version": 1, "zones": {"a": {"growth": {"unborn": [{"first": 5, "end": 3}]}}}}`), "do not ascend",
	},
}

func TestUnreadableDataIsRefusedWithARemedy(t *testing.T) {
	for name, tc := range unreadable {
		t.Run(name, func(t *testing.T) {
			l, _, err := Decode(tc.data)
			require.ErrorIs(t, err, ErrUnreadable)
			require.ErrorContains(t, err, tc.want)
			require.ErrorContains(t, err, "delete it once")
			require.Zero(t, l)
		})
	}
}

func TestAnEmptyLedgerRoundTrips(t *testing.T) {
	data, err := Encode(ledger.Ledger{}, Edition{})
	require.NoError(t, err)
	require.Equal(t, dataWith(`{"version":1}`), data)
	for _, data := range []map[string]string{nil, data} {
		l, _, err := Decode(data)
		require.NoError(t, err)
		require.Zero(t, l)
	}
}

func TestALedgerTooLargeForAConfigMapIsNotEncoded(t *testing.T) {
	_, err := Encode(ledger.Ledger{Disruptions: ledger.Disruptions{Claims: []ledger.Claim{{Pod: strings.Repeat("a",
		1<<20)}}}}, Edition{})
	require.ErrorContains(t, err, "the limit is 900 KiB")
}

func TestAWaveOfThousandsFits(t *testing.T) {
	var l ledger.Ledger
	for i := range 5000 {
		l.Claims = append(l.Claims, ledger.Claim{
			Pod: "store-gateway-zone-a-" + strconv.Itoa(i), UID: "0f8fad5b-d9cb-469f-a165-70867728950e",
			Cause: ledger.Restart, At: gt.Now,
		})
	}
	_, err := Encode(l, Edition{})
	require.NoError(t, err)
}

// A release that named a ledger differently would not see the claims of the previous release.
func TestNamesAreStable(t *testing.T) {
	require.Equal(t, ID{Namespace: "prod", Name: "echelon-ingester"},
		OfGroup(group.Key{Namespace: "prod", Name: "ingester"}))
	require.Equal(t, ID{Namespace: "prod", Name: "echelon-ingester.statefulset"},
		OfGroup(group.Key{Namespace: "prod", Name: "ingester", Ungrouped: true}))
	require.Equal(t, ID{Namespace: "prod", Name: "echelon-ingester.zpdb"}, OfBudget("prod", "ingester"))
	require.Equal(t, ID{Namespace: "prod", Name: "echelon-store-gateway.78bedc892c8e"},
		OfGroup(group.Key{Namespace: "prod", Name: "Store_Gateway"}))
}

func TestEveryOwnerGetsAValidNameOfItsOwn(t *testing.T) {
	for r := range gt.Seeds(t, 20) {
		owners := map[ID]string{}
		for range 50 {
			var text string
			for range 1 + r.IntN(4) {
				text += gt.Pick(r, "a", "A", "-", "_", ".", "zpdb", "statefulset", strings.Repeat("x", 62))
			}
			for owner, id := range map[string]ID{
				"group " + text:     OfGroup(group.Key{Name: text}),
				"ungrouped " + text: OfGroup(group.Key{Name: text, Ungrouped: true}),
				"budget " + text:    OfBudget("", text),
			} {
				require.Empty(t, validation.IsDNS1123Subdomain(id.Name), owner)
				require.Contains(t, []string{"", owner}, owners[id], id.Name)
				owners[id] = owner
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, tc := range unreadable {
		f.Add(tc.data[DataKey])
	}
	f.Add(`{"version": 1, "zones": {"a": {"delayed": {"url": "http://pod", "ordinals": [1, 2]}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		l, _, err := Decode(dataWith(text))
		if err != nil {
			require.ErrorIs(t, err, ErrUnreadable)
			return
		}
		if data, err := Encode(l, Edition{}); err == nil {
			_, _, err = Decode(data)
			require.NoError(t, err, "what this release writes, it reads")
		}
	})
}
