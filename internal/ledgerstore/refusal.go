package ledgerstore

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// RefusedError is a write that the API server will keep refusing until a person acts, although RBAC allows it.
type RefusedError struct {
	ID ID

	subject, fix string
	cause        error
}

// maxCause leaves room for the fix in an Event, however much a policy has to say.
const maxCause = 500

func (e *RefusedError) Error() string {
	cause := strings.Join(strings.Fields(fmt.Sprint(e.cause)), " ")
	if len(cause) > maxCause {
		cause = strings.ToValidUTF8(cause[:maxCause], "") + "..."
	}
	return e.subject + cause + "; " + e.fix
}

func (e *RefusedError) Unwrap() error { return e.cause }

// refusalOf returns a RefusedError for the outcome of a write, or nil if the failure may pass by itself.
func refusalOf(old Copy, err error) *RefusedError {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	refusal := &RefusedError{ID: old.ID, subject: old.refusalSubject(), cause: err}
	switch code, message := status.Status().Code, status.Status().Message; {
	case strings.Contains(message, "failed calling webhook"):
		refusal.fix = "repair that webhook, or exempt the ConfigMap from it"
	case code != http.StatusBadRequest && code != http.StatusForbidden && code != http.StatusUnprocessableEntity:
		return nil
	case old.immutable:
		refusal.fix = "delete the immutable ConfigMap, and Echelon creates it again"
	case strings.Contains(message, "exceeded quota"):
		refusal.fix = "raise the quota, or delete a ConfigMap that is not needed"
	default:
		refusal.fix = "exempt the ConfigMap from that policy, " +
			"or give the labels that it wants in -ledger.labels (chart value ledger.labels)"
	}
	return refusal
}

// refusalSubject begins the text of a RefusedError. It names the version that could not be replaced, so that a reader
// can tell whether the ledger has been written since.
func (c Copy) refusalSubject() string {
	if c.stored == nil {
		return fmt.Sprintf("the ledger, ConfigMap %s, cannot be created: ", c.ID.Name)
	}
	return fmt.Sprintf("the ledger, ConfigMap %s at resourceVersion %s, cannot be updated: ", c.ID.Name, c.Version())
}

// RefusalIn returns the refusal that a message quotes, if it is about this very copy, and otherwise nil.
func (c Copy) RefusalIn(message string) error {
	start := strings.Index(message, c.refusalSubject())
	if start < 0 {
		return nil
	}
	return errors.New(message[start:])
}
