package peer

import (
	"context"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
)

// Failure names the cause of a request to another cluster that has failed, given the time that it had.
func Failure(name string, err error, limit time.Duration) *group.ClusterError {
	if known, is := errors.AsType[*group.ClusterError](err); is {
		return known
	}
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered {
		err = status
	} else if request, sent := errors.AsType[*url.Error](err); sent {
		err = request.Err // The URL has a stand-in for the server.
	}
	switch {
	case apierrors.IsUnauthorized(err):
		return group.NewClusterError(name, reason.ClusterForbidden, "does not accept the credentials; renew them")
	case apierrors.IsForbidden(err):
		return group.NewClusterError(name, reason.ClusterForbidden, "refuses: %s", display.Printable(err.Error()))
	case errors.Is(err, context.DeadlineExceeded):
		return group.NewClusterError(name, reason.ClusterUnreachable, "does not answer within %s", limit)
	case errors.Is(err, cluster.ErrNotRead):
		return group.NewClusterError(name, reason.AwaitingCluster, "has not been read yet")
	}
	return group.NewClusterError(name, reason.ClusterUnreachable, "is out of reach: %s", display.Printable(err.Error()))
}
