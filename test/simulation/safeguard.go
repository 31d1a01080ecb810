package simulation

import (
	"context"
	"strings"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podclient"
	"echelon.dev/echelon/internal/workload"
)

// Safeguard is a mechanism that a history can go without, to show that the checks notice.
// Besides those below, the key of any setting is one: the operator is not shown that setting.
type Safeguard string

const (
	// CompareAndSwap is taken away by an API server that stores any version of a ConfigMap.
	CompareAndSwap Safeguard = "compare-and-swap"
	// LiveConfirmation is taken away by answering the guard from the cache.
	LiveConfirmation Safeguard = "live-confirmation"
	// UIDPrecondition is taken away by an API server that deletes whichever pod has the name.
	UIDPrecondition Safeguard = "uid-precondition"
	// Undo is taken away by dropping the guard's calls that put pods back in service.
	Undo Safeguard = "undo"
	// ZoneList is taken away by making views without the zones that the ledger lists.
	ZoneList Safeguard = "zone-list"
	// CreateGuard is taken away by an API server that sends no creation to the webhook.
	CreateGuard Safeguard = "create-guard"
	// LivenessCheck is taken away by a guard that believes Ready.
	LivenessCheck Safeguard = "liveness"
)

type unconfirmed struct{ *cluster.Cluster }

func (c unconfirmed) Live(_ context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	return c.Snapshot(key, members...), nil
}

type unlisted struct{ *cluster.Cluster }

func (c unlisted) Snapshot(key group.Key, _ ...ledger.Member) *group.Snapshot {
	return c.Cluster.Snapshot(key)
}

func (c unlisted) Live(ctx context.Context, key group.Key, _ ...ledger.Member) (*group.Snapshot, error) {
	return c.Cluster.Live(ctx, key)
}

type neverUndone struct{ *podclient.Client }

func (neverUndone) Cancel(context.Context, *workload.Workload, int, string) error { return nil }

// relies reports whether the scenario has any use for the safeguard that is taken away.
func (w *world) relies() bool {
	switch w.without {
	case ZoneList, CreateGuard:
		return w.upheaval == zonesVanish
	case LivenessCheck:
		return w.upheaval == nodeDies
	}
	return w.hides || !strings.Contains(string(w.without), "/")
}
