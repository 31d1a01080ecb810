package controller

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
)

// operation collects the changes that Echelon has made since the group was last in the state Settled.
type operation struct {
	mu    sync.Mutex
	began time.Time
	zones map[reason.Code]map[string]bool
}

func (op *operation) add(code reason.Code, zone string) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.zones == nil {
		op.zones, op.began = map[reason.Code]map[string]bool{}, time.Now()
	}
	if op.zones[code] == nil {
		op.zones[code] = map[string]bool{}
	}
	op.zones[code][zone] = true
}

func (op *operation) reset() {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.zones = nil
}

func (op *operation) summary(now time.Time) ledger.Operation {
	op.mu.Lock()
	defer op.mu.Unlock()
	var parts []string
	verbs := map[reason.Code]string{
		reason.ScaledUp:      "scaled up ",
		reason.ScaledDown:    "scaled down ",
		reason.PodsRestarted: "rolled out ",
	}
	for code, verb := range verbs {
		if len(op.zones[code]) > 0 {
			parts = append(parts, verb+display.Truncate(strings.Join(slices.Sorted(maps.Keys(op.zones[code])), ", ")))
		}
	}
	slices.Sort(parts)
	return ledger.Operation{
		Summary: strings.Join(parts, "; "),
		Began:   op.began.UTC().Truncate(time.Second),
		Ended:   now.UTC().Truncate(time.Second),
	}
}
