package ledgerstore

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	id      = ID{Namespace: "prod", Name: "echelon-db"}
	claimed = ledger.Ledger{Disruptions: ledger.Disruptions{Claims: []ledger.Claim{gt.Claim(ledger.Eviction, "a-0", 0)}}}
	absent  = exchange{verb: "get", err: notFound}
	empty   = exchange{verb: "get", data: dataWith(`{"version": 1}`)}
)

// fakePermissions grants access to ConfigMaps unless withheld is set. It reports the permission as
// missing only after RecordDenied was called.
type fakePermissions struct{ withheld, denied bool }

func (f *fakePermissions) RecordDenied(kube.Permission, string) { f.denied = true }

func (f *fakePermissions) Missing(context.Context, kube.Permission) bool {
	return f.withheld && f.denied
}

func (f *fakePermissions) Review(context.Context, kube.Permission) (bool, error) {
	return !f.withheld, nil
}

func read(t *testing.T, store *Store) Copy {
	t.Helper()
	c, err := store.Read(t.Context(), id)
	require.NoError(t, err)
	return c
}

func TestAnUnreadableLedgerIsNeverOverwritten(t *testing.T) {
	for name, tc := range unreadable {
		t.Run(name, func(t *testing.T) {
			store := NewStore(expect(t, exchange{verb: "get", data: tc.data}).in, &fakePermissions{}, true)
			c := read(t, store)
			require.ErrorContains(t, c.Err, "ConfigMap echelon-db")
			require.ErrorIs(t, store.Swap(t.Context(), c, claimed), ErrUnreadable)
		})
	}
	t.Run("binary data", func(t *testing.T) {
		c := new(Store).copyOf(id, &corev1.ConfigMap{BinaryData: map[string][]byte{"logo": {1}}}, Copy{})
		require.ErrorIs(t, NewStore(expect(t).in, &fakePermissions{}, true).Swap(t.Context(), c, claimed), ErrUnreadable)
	})
}

func TestEachReadShowsWhatIsStoredNow(t *testing.T) {
	data, err := Encode(claimed, Edition{})
	require.NoError(t, err)
	valid, corrupt := exchange{verb: "get", data: data}, exchange{verb: "get", data: dataWith("{")}
	exchanges := []exchange{valid, valid, corrupt, corrupt, valid, absent}
	store := NewStore(expect(t, exchanges...).in, &fakePermissions{}, false)
	for i, answer := range exchanges {
		want, _, wantErr := Decode(answer.data)
		c := read(t, store)
		require.Equal(t, want, c.Ledger, i)
		require.Equal(t, wantErr == nil, c.Err == nil, i)
	}
}

func TestASwapNamesTheVersionThatWasReadAndKeepsWhatOthersAdded(t *testing.T) {
	api := expect(t, exchange{verb: "get", data: map[string]string{DataKey: `{"version": 1}`, "note": "mine"}},
		exchange{verb: "update"})
	store := NewStore(api.in, &fakePermissions{}, false)
	require.NoError(t, store.Swap(t.Context(), read(t, store), claimed))

	written := api.written[0]
	require.Equal(t, "7", written.ResourceVersion)
	require.Equal(t, "storage", written.Labels["team"])
	require.Equal(t, "mine", written.Data["note"])
	kept, known := store.Peek(id)
	require.True(t, known)
	require.Equal(t, claimed, kept.Ledger)

	store.Forget(id)
	_, known = store.Peek(id)
	require.False(t, known)
}

func TestASwapThatFailsClaimsNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		read, write exchange
		want        error
	}{
		"another replica created it first": {absent, exchange{verb: "create", err: exists}, ErrConflict},
		"another replica changed it":       {empty, exchange{verb: "update", err: conflict}, ErrConflict},
		"someone deleted it":               {empty, exchange{verb: "update", err: notFound}, ErrConflict},
		"its namespace is gone":            {absent, exchange{verb: "create", err: notFound}, notFound},
		"the API server is slow":           {empty, exchange{verb: "update", err: timedOut}, timedOut},
		"a quota refuses it":               {absent, exchange{verb: "create", err: forbidden}, forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			store := NewStore(expect(t, tc.read, tc.write).in, &fakePermissions{}, true)
			require.ErrorIs(t, store.Swap(t.Context(), read(t, store), claimed), tc.want)
			kept, _ := store.Peek(id)
			require.Zero(t, kept.Ledger)
		})
	}
}

func TestAFailedReadIsNotTakenForAnEmptyLedger(t *testing.T) {
	store := NewStore(expect(t, exchange{verb: "get", err: timedOut}).in, &fakePermissions{}, true)
	_, err := store.Read(t.Context(), id)
	require.ErrorIs(t, err, timedOut)
	_, known := store.Peek(id)
	require.False(t, known)
}

var withoutPermission = map[string][]exchange{
	"reading is forbidden": {{verb: "get", err: forbidden}},
	"writing is forbidden": {absent, {verb: "create", err: forbidden}},
}

func TestOneReplicaKeepsItsClaimsInMemoryUntilThePermissionIsGranted(t *testing.T) {
	for name, exchanges := range withoutPermission {
		t.Run(name, func(t *testing.T) {
			api, permission := expect(t, exchanges...), &fakePermissions{withheld: true}
			store := NewStore(api.in, permission, true)
			require.NoError(t, store.Swap(t.Context(), read(t, store), claimed))
			require.Equal(t, claimed, read(t, store).Ledger)

			permission.withheld = false
			api.left = []exchange{absent, {verb: "create"}, empty}
			c := read(t, store)
			require.Equal(t, claimed, c.Ledger)
			require.NoError(t, store.Swap(t.Context(), c, c.Ledger))
			require.Equal(t, id.Name, api.written[len(api.written)-1].Name)
			require.Zero(t, read(t, store).Ledger, "from then on the ConfigMap decides")
		})
	}
}

func TestSeveralReplicasClaimNothingUntilThePermissionIsGranted(t *testing.T) {
	for name, exchanges := range withoutPermission {
		t.Run(name, func(t *testing.T) {
			api, permission := expect(t, exchanges...), &fakePermissions{withheld: true}
			store := NewStore(api.in, permission, false)
			require.ErrorContains(t, store.Swap(t.Context(), read(t, store), claimed), "grant get, create, update on configmaps")
			require.Error(t, read(t, store).Err)

			permission.withheld = false
			api.left = []exchange{absent}
			c := read(t, store)
			require.NoError(t, c.Err)
			require.Zero(t, c.Ledger)
		})
	}
}
