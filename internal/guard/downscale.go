package guard

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

const (
	// requestTimeout bounds a write or a batch of calls to pods, so that it ends well before its claim expires.
	requestTimeout = ledger.ClaimLifetime - 10*time.Second
	// cleanupTimeout bounds the ledger write that follows a failure, even if the request itself has run out of time.
	cleanupTimeout = 10 * time.Second
	// freshFor is how long after its claim a write may be sent. It is the claim's lifetime, less the API server's time
	// limit on a write and a margin.
	freshFor = 5 * time.Second
)

// DownscaleRequest asks to decrease a zone's replicas.
type DownscaleRequest struct {
	Key  group.Key
	Zone string
	// UID and From are the StatefulSet's UID and replica count, as the caller last saw them.
	UID  types.UID
	From int
	budget.Downscale
	DryRun bool
	// Check may add a condition on the confirmed view and the pods that would leave. Optional.
	Check func(snap *group.Snapshot, z *group.Zone, leaving []int, now time.Time) *reason.Reason
}

// Permit is a claimed and prepared downscale, whose write may now be sent.
type Permit struct {
	// Zone is the StatefulSet that the claim was made on.
	Zone *group.Zone

	request   DownscaleRequest
	id        string
	leaving   []int
	claimedAt time.Time
}

// Deadline returns when to give up on a request that was claimed at the given time. If the API server carries on with
// the request all the same, the claim still has a margin.
func Deadline(claimedAt time.Time) time.Time { return claimedAt.Add(requestTimeout) }

// Deadline returns when to give up on the write.
func (permit *Permit) Deadline() time.Time { return Deadline(permit.claimedAt) }

// Changed returns the refusal of a request that was made for another state of the StatefulSet.
func Changed(zone string) *reason.Reason {
	return reason.New(reason.ObjectChanged, zone, workload.Object(zone),
		"%s has changed since this request was made", zone)
}

// Downscale records the intent in the ledger, and then prepares the leaving pods. A refusal is a *group.Reason.
func (g *Guard) Downscale(ctx context.Context, request DownscaleRequest) (*Permit, error) {
	permit := &Permit{request: request, id: rand.Text()[:8]}
	if err := g.claim(ctx, permit, false); err != nil {
		return nil, err
	}
	z := permit.Zone
	if request.DryRun || !z.Prepare {
		return permit, nil
	}
	if err := g.Refresh(ctx, permit); err != nil {
		g.Abandon(ctx, permit)
		return nil, err
	}
	callCtx, cancel := context.WithDeadline(ctx, permit.Deadline())
	defer cancel()
	failures := callAll(permit.leaving, true, func(ordinal int) error {
		return g.Pods.Prepare(callCtx, z.Workload, ordinal, z.PrepareURL)
	})
	if len(failures) == 0 {
		return permit, nil
	}
	g.abandon(ctx, permit, unanswered(failures))
	return nil, podcall.PrepareFailure(z, failures[0].ordinal, failures[0].err)
}

func (g *Guard) claim(ctx context.Context, permit *Permit, renewal bool) error {
	request := permit.request
	decide := func(snap *group.Snapshot, now time.Time) error {
		z := snap.Zone(request.Zone)
		if z == nil || z.UID != request.UID || z.Replicas != request.From {
			return Changed(request.Zone)
		}
		leaving, refusal := budget.MayScaleDown(snap, z, request.Downscale, now)
		if refusal == nil && request.Check != nil {
			refusal = request.Check(snap, z, leaving, now)
		}
		if refusal != nil {
			return refusal
		}
		stillClaimed := slices.ContainsFunc(snap.Ledger.Zones[z.Name].Intents, func(intent ledger.Intent) bool {
			return intent.ID == permit.id
		})
		if renewal && (!stillClaimed || !slices.Equal(leaving, permit.leaving)) {
			return Changed(z.Name)
		}
		budget.RecordIntent(snap, permit.id, z, request.Downscale, leaving, now)
		permit.Zone, permit.leaving, permit.claimedAt = z, leaving, now
		return nil
	}
	_, err := g.Transact(ctx, Transaction{Key: request.Key, DryRun: request.DryRun, Tracked: true, Decide: decide})
	return err
}

// Refresh makes sure that the claim will outlast a request that is sent now.
func (g *Guard) Refresh(ctx context.Context, permit *Permit) error {
	if CheckClaimAge(permit.claimedAt) == nil {
		return nil
	}
	if err := g.claim(ctx, permit, true); err != nil {
		return err
	}
	return CheckClaimAge(permit.claimedAt)
}

// CheckClaimAge returns ErrSlow unless a claim made at that time will outlast a request that is sent now.
func CheckClaimAge(claimedAt time.Time) error {
	if time.Since(claimedAt) >= freshFor {
		return ErrSlow
	}
	return nil
}

// ErrSlow means that a claim took so long to store that it might expire before its request takes effect.
var ErrSlow = errors.New("the API server took too long to store the claim")

// Abandon withdraws a permit whose write is certain not to be stored, so that
// its pods are put back in service without waiting for the claim to expire.
func (g *Guard) Abandon(ctx context.Context, permit *Permit) { g.abandon(ctx, permit, false) }

func (g *Guard) abandon(ctx context.Context, permit *Permit, unanswered bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	// If this fails, the intent expires by itself.
	_ = g.Amend(ctx, permit.request.Key, func(snap *group.Snapshot) {
		budget.AbandonIntent(snap, permit.id, permit.Zone.Name)
		if unanswered {
			snap.Ledger.Edit(permit.Zone.Name, func(r *ledger.Record) {
				r.Unanswered = time.Now().Add(ledger.ClaimLifetime)
			})
		}
	})
}

type failure struct {
	ordinal int
	err     error
}

func unanswered(failures []failure) bool {
	return slices.ContainsFunc(failures, func(f failure) bool { return errors.Is(f.err, podcall.ErrNoAnswer) })
}

// callAll calls pods from the highest ordinal down. It always waits for the calls that have started, so that a later
// cancellation cannot overtake them.
func callAll(ordinals []int, stopOnFailure bool, call func(ordinal int) error) (failures []failure) {
	errs := make([]error, len(ordinals))
	var failed atomic.Bool
	var calls errgroup.Group
	calls.SetLimit(podcall.CallsAtOnce)
	for i, ordinal := range slices.Backward(ordinals) {
		if stopOnFailure && failed.Load() {
			break
		}
		calls.Go(func() error {
			errs[i] = panics.Catch(func() error { return call(ordinal) })
			if errs[i] != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = calls.Wait()
	for i, err := range slices.Backward(errs) {
		if err != nil {
			failures = append(failures, failure{ordinals[i], err})
		}
	}
	return failures
}
