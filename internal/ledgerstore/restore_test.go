package ledgerstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	gt "echelon.dev/echelon/test/grouptest"
)

// busy has work that a lost ledger would forget.
var busy = gt.Given{
	gt.Zone("a", 3), gt.Listed, gt.Claimed(ledger.Eviction, "a-0", 0), gt.Decommissioning("a-2"),
}.Snapshot().Ledger

func stored(t *testing.T, l ledger.Ledger, serial int64) exchange {
	t.Helper()
	data, err := Encode(l, Edition{Serial: serial})
	require.NoError(t, err)
	return exchange{verb: "get", data: data}
}

// storeThatReadBusy returns a store that has read busy with the serial 5, and then expects the exchanges.
func storeThatReadBusy(t *testing.T, singleReplica bool, exchanges ...exchange) (*Store, *script) {
	t.Helper()
	api := expect(t, append([]exchange{stored(t, busy, 5)}, exchanges...)...)
	store := NewStore(api.in, &fakePermissions{}, singleReplica)
	store.Restores = true
	require.True(t, read(t, store).Durable())
	return store, api
}

func TestARunningOperatorRestoresALedgerFromMemory(t *testing.T) {
	create, update := exchange{verb: "create"}, exchange{verb: "update"}
	for name, exchanges := range map[string][]exchange{
		"a deleted ledger":  {absent, create},
		"an emptied ledger": {{verb: "get"}, update},
		"an earlier copy":   {stored(t, ledger.Ledger{Membership: ledger.Membership{Members: busy.Members}}, 4), update},
	} {
		for replicas, hold := range map[string]ledger.Hold{
			"without a hold as the only replica": {},
			"with a hold under leader election":  {Code: reason.LedgerRebuilt, Until: gt.In(45 * time.Second)},
		} {
			t.Run(name+" "+replicas, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					gt.StartClock()
					store, api := storeThatReadBusy(t, hold.Code == "", exchanges...)
					want := busy
					want.Hold = hold
					if hold.Code != "" {
						member := want.Members[0]
						member.Sequence = 0 // this causes the zone's record to be rebuilt
						want.PutMember(member)
					}
					require.Equal(t, want, read(t, store).Ledger)
					written, edition, err := Decode(api.written[0].Data)
					require.NoError(t, err)
					require.Equal(t, want, written)
					require.EqualValues(t, 6, edition.Serial, "no other replica takes it for an older copy")
				})
			})
		}
	}
}

func TestARestoreKeepsWhatAnotherReplicaClaimedSinceTheLoss(t *testing.T) {
	theirs := gt.Claim(ledger.Eviction, "b-0", 0)
	store, _ := storeThatReadBusy(t, false,
		stored(t, ledger.Ledger{Disruptions: ledger.Disruptions{Claims: []ledger.Claim{theirs}}}, 1),
		exchange{verb: "update"})
	require.ElementsMatch(t, []ledger.Claim{busy.Claims[0], theirs}, read(t, store).Claims)
}

func TestWhichLedgersAreNotRestored(t *testing.T) {
	for name, tc := range map[string]struct {
		exchanges []exchange
		before    func(*Store)
	}{
		"a ledger that another replica has updated": {[]exchange{stored(t, ledger.Ledger{}, 6)}, func(*Store) {}},
		"a ledger that was deleted with its namespace": {
			[]exchange{absent, {verb: "create", err: notFound}}, func(*Store) {},
		},
		"the ledger of a group that is gone": {[]exchange{absent}, func(s *Store) { s.Forget(id) }},
		"any ledger in shadow mode":          {[]exchange{absent}, func(s *Store) { s.Restores = false }},
	} {
		t.Run(name, func(t *testing.T) {
			store, _ := storeThatReadBusy(t, true, tc.exchanges...)
			tc.before(store)
			require.Zero(t, read(t, store).Ledger)
		})
	}
}

func TestACorruptLedgerIsRestoredOnlyOnceItIsDeleted(t *testing.T) {
	store, _ := storeThatReadBusy(t, true, exchange{verb: "get", data: dataWith("{")}, absent, exchange{verb: "create"})
	require.ErrorIs(t, read(t, store).Err, ErrUnreadable)
	require.Equal(t, busy, read(t, store).Ledger)
}

func TestARestoreThatFailsGivesNoEmptyLedgerAndIsTriedAgain(t *testing.T) {
	for name, tc := range map[string]struct{ answer, want error }{
		"the API server is slow":    {timedOut, timedOut},
		"another replica was first": {exists, ErrConflict},
	} {
		t.Run(name, func(t *testing.T) {
			store, _ := storeThatReadBusy(t, true, absent, exchange{verb: "create", err: tc.answer}, absent,
				exchange{verb: "create"})
			_, err := store.Read(t.Context(), id)
			require.ErrorIs(t, err, tc.want)
			kept, _ := store.Peek(id)
			require.Equal(t, busy, kept.Ledger)
			require.Equal(t, busy, read(t, store).Ledger)
		})
	}
}

func TestTheListOfZonesOutlastsAWriteByAnOlderRelease(t *testing.T) {
	theirs := gt.Claim(ledger.Restart, "a-1", 0)
	rewritten := gt.Unlisted(busy)
	rewritten.Claims = []ledger.Claim{busy.Claims[0], theirs}
	store, _ := storeThatReadBusy(t, true, stored(t, rewritten, 0), exchange{verb: "update"})
	rewritten.Members = busy.Members
	require.Equal(t, rewritten, read(t, store).Ledger)
}

func TestABackupFromBeforeTheUpgradeLosesNoWork(t *testing.T) {
	store, _ := storeThatReadBusy(t, true, stored(t, ledger.Ledger{}, 0), exchange{verb: "update"})
	restored := read(t, store)
	require.Equal(t, busy.Decommission, restored.Decommission)
	require.Equal(t, busy.Claims, restored.Claims)
}
