package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
)

// request is something that a person asks of the operator, through an annotation of a zone.
type request struct {
	zone       *group.Zone
	key, value string
	// what names the request in a message.
	what string
	// recorded reads the cluster again, and reports whether the operator has recorded the request.
	recorded func(context.Context) (bool, error)
}

// requester returns the user's name, and the time by the API server's clock, since the user's own may be wrong.
func (s *session) requester(ctx context.Context) (name string, now time.Time, err error) {
	review, err := s.authentication.SelfSubjectReviews().Create(ctx,
		&authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", time.Time{}, fmt.Errorf("asking who you are: %w", err)
	}
	return review.Status.UserInfo.Username, cmp.Or(review.CreationTimestamp.Time, time.Now()), nil
}

// submit writes a request, and waits until the operator has recorded it. It then withdraws the request, also after a
// timeout or an interrupt, so that it has no effect later.
func (s *session) submit(ctx context.Context, r request, timeout time.Duration) error {
	if err := s.annotate(ctx, r.zone, r.key, &r.value); err != nil {
		return err
	}
	waiting, cancel := withOptionalTimeout(ctx, timeout)
	defer cancel()
	recorded := false
	for poll := (poller{}); waiting.Err() == nil && !recorded; {
		poll.sleep(waiting)
		recorded, _ = r.recorded(waiting) // If the failure persists, the final read below reports it.
	}

	const grace = 10 * time.Second
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if err := s.annotate(ctx, r.zone, r.key, nil); err != nil {
		return fmt.Errorf("the annotation %s is left behind: %w", r.key, err)
	}
	if recorded {
		return nil
	}
	if recorded, err := r.recorded(ctx); recorded || err != nil {
		return err
	}
	return negativeAnswer(fmt.Sprintf("%v; no operator has recorded %s, and it is withdrawn; "+
		"check that Echelon runs, and not with -dry-run", context.Cause(waiting), r.what))
}
