package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// cleanupTimeout bounds the ledger write that follows a failure, even if the request itself has run out of time.
const cleanupTimeout = 10 * time.Second

// DownscaleRequest asks to decrease a zone's replicas.
type DownscaleRequest struct {
	Key  group.Key
	Zone string
	// UID and From are the StatefulSet's UID and replica count, as the caller last saw them.
	UID  types.UID
	From int
	budget.Downscale
	DryRun bool
	// StillValid may add a condition on the confirmed snapshot and the pods that would leave. Optional.
	StillValid func(snap *group.Snapshot, z *group.Zone, leaving []int, now time.Time) bool
}

// permit is a downscale whose intent is in the ledger.
type permit struct {
	DownscaleRequest
	id string
	// inReview means that a webhook asks for it.
	inReview bool
	// snap and live are the snapshot and the zone that the intent was recorded on.
	snap      *group.Snapshot
	live      *group.Zone
	leaving   []int
	claimedAt time.Time
	// callMayArrive means that a call that prepares a pod has timed out.
	callMayArrive bool
}

// AdmitDownscale records someone else's downscale in the ledger, and then prepares the leaving pods. A refusal is a
// *reason.Reason.
func (g *Guard) AdmitDownscale(ctx context.Context, request DownscaleRequest) error {
	return g.prepare(ctx, &permit{DownscaleRequest: request, inReview: true})
}

// ScaleDown is like AdmitDownscale for Echelon's own downscale. It also writes the replica count.
func (g *Guard) ScaleDown(ctx context.Context, request DownscaleRequest) error {
	p := &permit{DownscaleRequest: request}
	if err := g.prepare(ctx, p); err != nil {
		return err
	}
	for {
		if err := g.write(ctx, p); !errors.Is(err, workload.ErrLate) {
			return err
		}
	}
}

func (g *Guard) prepare(ctx context.Context, p *permit) error {
	p.id = rand.Text()[:8]
	if err := g.claim(ctx, p, false); err != nil || p.DryRun || !p.live.Prepare {
		return err
	}
	if err := g.refresh(ctx, p); err != nil {
		return err
	}
	// The pods that are down go first. They are the likeliest to fail, and the others are then not prepared in vain.
	up := func(ordinal int) bool { return p.live.AnyPod(ordinal) != nil && p.live.AnyPod(ordinal).Up() }
	down := slices.DeleteFunc(slices.Clone(p.leaving), up)
	rest := slices.DeleteFunc(slices.Clone(p.leaving), func(ordinal int) bool { return !up(ordinal) })
	if err := g.preparePods(ctx, p, down); err != nil {
		return err
	}
	return g.preparePods(ctx, p, rest)
}

// preparePods calls pods on the prepare-downscale URL. It abandons the permit if one fails that has to be prepared.
func (g *Guard) preparePods(ctx context.Context, p *permit, ordinals []int) error {
	excused := func(ordinal int, err error) bool { return budget.MayLeaveUnprepared(p.snap, p.live, ordinal, err) }
	request := podcall.Request{Hook: podcall.Hook{Key: settings.KeyPrepare}, URL: p.live.PrepareURL}
	failures := g.Calls.SendAll(ctx, p.live.Workload, request, ordinals, p.claimedAt,
		func(ordinal int, err error) bool { return !excused(ordinal, err) })
	p.callMayArrive = p.callMayArrive || failures.MayStillArrive()
	maps.DeleteFunc(failures, excused)
	if len(failures) == 0 {
		return nil
	}
	g.abandon(ctx, p)
	ordinal, err := failures.Highest()
	return podcall.PrepareFailure(p.live, ordinal, err)
}

// write sends a permitted downscale while its claim is fresh.
func (g *Guard) write(ctx context.Context, p *permit) error {
	if err := g.refresh(ctx, p); err != nil {
		return err
	}
	writeCtx, cancel := ledger.WithDeadline(ctx, p.claimedAt)
	defer cancel()
	err := g.Writer.SetOrdinals(writeCtx, p.live.Workload, p.Kept(p.live), false)
	if refused(err) && !errors.Is(err, workload.ErrLate) {
		g.abandon(ctx, p)
	}
	return err
}

// refused reports whether a write is certain not to have been stored.
func refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return errors.Is(err, workload.ErrChanged) || (answered && status.Status().Code < http.StatusInternalServerError)
}

// refresh makes sure that the claim will outlast a request that is sent now. If it cannot, it abandons the permit.
func (g *Guard) refresh(ctx context.Context, p *permit) error {
	err := ctx.Err()
	if err == nil && ledger.CheckAge(p.claimedAt) != nil {
		err = g.claim(ctx, p, true)
	}
	if err = cmp.Or(err, ledger.CheckAge(p.claimedAt)); err != nil {
		g.abandon(ctx, p)
	}
	return err
}

// abandon withdraws a permit whose write is certain not to be stored, so that its pods are put back in service without
// waiting for the intent to expire.
func (g *Guard) abandon(ctx context.Context, p *permit) {
	if isShared(p.id) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	// If this fails, the intent expires by itself.
	_ = g.AmendRecord(ctx, p.live, func(rec *ledger.Record) {
		rec.DropIntent(p.id)
		if p.callMayArrive {
			rec.Unanswered = time.Now().Add(ledger.ClaimLifetime)
		}
	})
}
