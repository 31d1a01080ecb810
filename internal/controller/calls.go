package controller

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
)

// startCalls makes calls to pods in the background, and keeps their outcomes in last. The function authorize runs
// before each call. It returns when the ledger that allows the call was read.
func (rec *reconciliation) startCalls(
	due []podcall.Request, last podcall.Calls, authorize func(context.Context, podcall.Request) (time.Time, error),
) {
	mem, ctx, snap := rec.mem, rec.mem.term.stopping, rec.snap
	mem.mu.Lock()
	defer mem.mu.Unlock()
	for _, request := range due {
		z := rec.snap.Zone(request.Zone)
		if z == nil && request.Check != nil {
			z = group.ZoneNamed(rec.snap.Members(), request.Zone) // An absent zone's pods still answer as peers.
		}
		if z == nil {
			continue
		}
		last[request.Hook] = last[request.Hook].Begin(request, time.Now())
		rec.background(func() {
			var since time.Time
			decidedAt, err := authorize(ctx, request)
			if err == nil && z.IsRemote() {
				err = rec.Guard.AskCluster(ctx, snap, z.Cluster(), request.Check)
			} else if err == nil {
				since, err = rec.Calls.Send(ctx, z.Workload, request, decidedAt)
			}
			if err != nil {
				rec.Log.Debug("a call failed", "namespace", z.Namespace, "setting", request.Key,
					"pod", z.PodName(request.Ordinal), "err", err)
			}
			mem.mu.Lock()
			defer mem.mu.Unlock()
			last[request.Hook] = last[request.Hook].End(since, err, time.Now())
		})
	}
}

// decidedAt authorizes every call, on a ledger that was read at that time.
func decidedAt(t time.Time) func(context.Context, podcall.Request) (time.Time, error) {
	return func(context.Context, podcall.Request) (time.Time, error) { return t, nil }
}

// whileSameDecommission authorizes a call to a decommission URL only if the stored ledger still agrees with the plan.
// This replica may have lost the election without knowing it. It must not start a decommission again that its successor
// has cancelled.
func (c *Controller) whileSameDecommission(
	key group.Key, plan mirror.Plan,
) func(context.Context, podcall.Request) (time.Time, error) {
	return func(ctx context.Context, request podcall.Request) (time.Time, error) {
		began := time.Now()
		if request.Key != settings.KeyDecommissionURL {
			return began, nil
		}
		ctx, cancel := context.WithTimeout(ctx, reconcileTimeout/6)
		defer cancel()
		err := c.Guard.Reread(ctx, key)
		if err == nil && !plan.SameDecommission(c.Guard.Peek(key).Ledger) {
			err = errors.New("the ledger has changed")
		}
		return began, err
	}
}
