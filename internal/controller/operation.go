package controller

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/timing"
)

// operation collects the changes that Echelon has made since the group was last in the state Settled.
type operation struct {
	mu    sync.Mutex
	began time.Time
	zones map[reason.Code]map[string]bool
	// revisions holds the zones whose pods were restarted.
	revisions map[string]rolloutgroup.RevisionChange
}

// operationVerbs has the changes that make up an operation.
var operationVerbs = map[reason.Code]string{
	reason.ScaledUp:      "scaled up ",
	reason.ScaledDown:    "scaled down ",
	reason.PodsRestarted: "rolled out ",
}

// observe starts the clock when the group begins to scale or to roll out, which can be long before the first change.
// It stops the clock again if that is called off.
func (op *operation) observe(state status.State, reasons []*reason.Reason, now time.Time) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if state == status.Scaling || state == status.Rolling {
		op.began = timing.Earliest(op.began, now)
	} else if op.zones == nil && (state == status.Settled || state == status.Degraded) {
		op.began = time.Time{}
	}
	for _, r := range reasons {
		if r.Code == reason.DownscaleDelayed { // The delay may have begun under another elected replica.
			op.began = timing.Earliest(op.began, r.Since)
		}
	}
}

func (op *operation) add(code reason.Code, z *group.Zone) {
	if code == reason.PodsUpdated {
		code = reason.PodsRestarted
	}
	if operationVerbs[code] == "" {
		return
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	op.began = timing.Earliest(op.began, time.Now())
	if op.zones == nil {
		op.zones, op.revisions = map[reason.Code]map[string]bool{}, map[string]rolloutgroup.RevisionChange{}
	}
	if op.zones[code] == nil {
		op.zones[code] = map[string]bool{}
	}
	op.zones[code][z.Name] = true
	if code == reason.PodsRestarted {
		op.revisions[z.Name] = rolloutgroup.RevisionChange{
			Zone: z.Name, From: cmp.Or(op.revisions[z.Name].From, z.CurrentRevision), To: z.UpdateRevision,
		}
	}
}

func (op *operation) reset() {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.zones, op.revisions, op.began = nil, nil, time.Time{}
}

func (op *operation) summary(now time.Time) ledger.PastOperation {
	op.mu.Lock()
	defer op.mu.Unlock()
	var parts []string
	for code, verb := range operationVerbs {
		if len(op.zones[code]) > 0 {
			parts = append(parts, verb+display.Truncate(strings.Join(slices.Sorted(maps.Keys(op.zones[code])), ", ")))
		}
	}
	slices.Sort(parts)
	past := ledger.PastOperation{Operation: ledger.Operation{
		Summary: strings.Join(parts, "; "),
		Began:   op.began.UTC().Truncate(time.Second),
		Ended:   now.UTC().Truncate(time.Second),
	}}
	for _, zone := range slices.Sorted(maps.Keys(op.revisions)) {
		past.Revisions = append(past.Revisions, op.revisions[zone])
	}
	return past
}
