package guard

import (
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledgerstore"
)

// writeHistory is how this process's recent writes of a group's ledgers went. Its maps are replaced, never changed.
type writeHistory struct {
	// took is how long the last write took, if that was slow.
	took time.Duration
	// refusal is set from a write that was refused until one that succeeds.
	refusal *ledgerstore.RefusedError
	// noIntentSince holds, by zone, the first live read that showed no intent in the version of the group's ledger.
	noIntentSince map[string]time.Time
	version       string
	// cancellingUntil holds, by zone, what the record's CancellingUntil would be if it could be written.
	cancellingUntil map[string]time.Time
}

type writeHistories struct {
	mu     sync.Mutex
	groups map[group.Key]writeHistory
}

func (w *writeHistories) of(key group.Key) writeHistory {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.groups[key]
}

func (w *writeHistories) edit(key group.Key, edit func(*writeHistory)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	history := w.groups[key]
	edit(&history)
	if history.took == 0 && history.refusal == nil && len(history.cancellingUntil) == 0 {
		delete(w.groups, key)
		return
	}
	if w.groups == nil {
		w.groups = map[group.Key]writeHistory{}
	}
	w.groups[key] = history
}
