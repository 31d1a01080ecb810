package guard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/workload"
)

// formerLedgers holds the ledgers of the groups that zones have come from.
type formerLedgers map[group.Key]ledger.Ledger

// unread returns the zones whose former group's ledger has not been read yet, by that group.
func (f formerLedgers) unread(snap *group.Snapshot) map[group.Key][]string {
	zones := snap.MissingRecords()
	maps.DeleteFunc(zones, func(key group.Key, _ []string) bool {
		_, read := f[key]
		return read || key == snap.Key
	})
	return zones
}

// readFormerLedgers reads the former ledgers that are still unread. The caller must not hold any ledger's lock:
// two groups that swap zones would deadlock.
func (g *Guard) readFormerLedgers(ctx context.Context, snap *group.Snapshot, former formerLedgers, dryRun bool) error {
	unread := former.unread(snap)
	byName := func(a, b group.Key) int { return strings.Compare(a.Name, b.Name) }
	for _, key := range slices.SortedFunc(maps.Keys(unread), byName) {
		l, err := g.releaseZones(ctx, key, snap.Zone(unread[key][0]).Marker, unread[key], dryRun)
		if err != nil {
			return fmt.Errorf("taking %s over from the group %s: %w",
				strings.Join(unread[key], ", "), display.Printable(key.Name), err)
		}
		former[key] = l
	}
	return nil
}

// releaseZones marks zones as gone in their former group's ledger, and returns that ledger. The write causes a conflict
// for every transaction that still counts the zones in that group, so the returned records are final.
func (g *Guard) releaseZones(
	ctx context.Context, key group.Key, marker workload.Marker, zones []string, dryRun bool,
) (ledger.Ledger, error) {
	id := ledgerIn(key, marker)
	unlock, err := g.pacer().Acquire(ctx, []ledgerstore.ID{id})
	if err != nil {
		return ledger.Ledger{}, err
	}
	defer unlock()
	old, err := g.Ledgers.Read(ctx, id)
	if err != nil {
		return ledger.Ledger{}, err
	}
	defer g.Changed(key)
	next, changed := old.Ledger, false
	for _, zone := range zones {
		if member, listed := next.Member(zone); listed && !member.Outside && member.Absence != ledger.Relabelled {
			member.Absence, member.AbsentSince = ledger.Relabelled, time.Now().UTC()
			next.PutMember(member)
			changed = true
		}
	}
	if dryRun || !changed {
		return next, nil
	}
	return next, g.Ledgers.Swap(ctx, old, next)
}
