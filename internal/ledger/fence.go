package ledger

import (
	"context"
	"errors"
	"time"
)

// A request that was decided on the ledger must not take effect after its claim has expired. So it has to be sent soon
// after the decision, and be given up in time. That goes for writes to the API server and for calls to pods alike.
const (
	// sendWithin is the claim's lifetime, less the API server's time limit on a write and a margin.
	sendWithin = 5 * time.Second
	// finishWithin leaves the claim a margin if the receiver carries on with a request that was given up.
	finishWithin = ClaimLifetime - 10*time.Second
)

// ErrSlow means that a claim took so long to store that it might expire before its request takes effect.
var ErrSlow = errors.New("the API server took too long to store the claim")

// CheckAge returns ErrSlow unless a claim made at that time will outlast a request that is sent now.
func CheckAge(claimedAt time.Time) error {
	if time.Since(claimedAt) >= sendWithin {
		return ErrSlow
	}
	return nil
}

// WithDeadline returns a context that ends when the requests under a claim have to be given up.
func WithDeadline(ctx context.Context, claimedAt time.Time) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, claimedAt.Add(finishWithin))
}
