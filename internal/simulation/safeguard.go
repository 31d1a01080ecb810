package simulation

import (
	"context"
	"strings"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/podclient"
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
)

type unconfirmed struct{ *cluster.Cluster }

func (c unconfirmed) Live(_ context.Context, key group.Key) (*budget.View, error) {
	return c.View(key), nil
}

type neverUndone struct{ *podclient.Client }

func (neverUndone) Cancel(context.Context, *group.Set, int, string) error { return nil }

func (s Safeguard) isSetting() bool { return strings.Contains(string(s), "/") }
