package status

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/reason"
)

// Board holds the outcome of each group's last reconcile, and builds a report from them only on request.
// It is also the Prometheus collector of the groups' metrics. The zero value is ready to use.
type Board struct {
	mu      sync.Mutex
	entries map[group.Key]boardEntry
}

type boardEntry struct {
	Input
	reasons []*reason.Reason
}

// Post replaces a group's entry.
func (b *Board) Post(in Input, reasons []*reason.Reason) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.entries == nil {
		b.entries = map[group.Key]boardEntry{}
	}
	b.entries[in.Snapshot.Key] = boardEntry{in, reasons}
}

// Remove drops a group's entry.
func (b *Board) Remove(key group.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.entries, key)
}

// Report returns a report on every group that was posted.
func (b *Board) Report(now time.Time) Report {
	b.mu.Lock()
	entries := slices.Collect(maps.Values(b.entries))
	b.mu.Unlock()
	groups := make([]Group, 0, len(entries))
	for _, entry := range entries {
		// A panic on one group must not break the status page and the metrics of the other groups.
		_ = panics.Catch(func() error {
			groups = append(groups, entry.Build(entry.reasons, now))
			return nil
		})
	}
	return NewReport(groups, now)
}

// NewReport returns a report on the groups, which it sorts in place by namespace and name.
func NewReport(groups []Group, now time.Time) Report {
	if groups == nil {
		groups = []Group{} // It is a list in the JSON even then.
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(compareNames(a.Namespace, b.Namespace), compareNames(a.Name, b.Name),
			slices.CompareFunc(a.Zones, b.Zones, func(a, b Zone) int { return cmp.Compare(a.Name, b.Name) }))
	})
	return Report{Time: now, ObservedAt: now, Groups: groups}
}
