// Package reason says why a zone changes or waits. Events, logs, metrics, denials and the status all show reasons.
package reason

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Reason says why a zone changes or waits. As an error it is a refusal.
type Reason struct {
	Code Code `json:"code"`
	// Zone is the StatefulSet that it is about. Object is what blocks it, or what was changed.
	Zone   string `json:"zone"`
	Object string `json:"object"`
	// HeldUp is the zone that waits, if the reason was moved to the zone where the fault lies.
	HeldUp string `json:"heldUp,omitempty"`
	// Message holds no countdown, so that it stays the same while the wait lasts.
	Message string `json:"message"`
	// Since and Until are when the wait began and ends, where that is known.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Advisory marks a fault that blocks nothing.
	Advisory bool `json:"advisory,omitempty"`
	// Private marks what only the operator can know, such as a pod's answer. Others learn of it from the ledger.
	Private bool `json:"private,omitempty"`
}

// Same reports whether two reasons are about one thing, whatever their wording.
func (r *Reason) Same(other *Reason) bool {
	return r.Code == other.Code && r.Zone == other.Zone && r.Object == other.Object
}

// New makes a Reason.
func New(code Code, zone, object, format string, args ...any) *Reason {
	return &Reason{
		Code: code, Zone: zone, Object: object, Message: fmt.Sprintf(format, args...),
		Private: codeInfos[code].is(private),
	}
}

// Pod returns the name of the pod that blocks, or "" if the reason is about another kind of object.
func (r *Reason) Pod() string {
	if name, isPod := strings.CutPrefix(r.Object, "pod/"); isPod {
		return name
	}
	return ""
}

// Ending sets the time at which the wait ends.
func (r *Reason) Ending(until time.Time) *Reason {
	r.Until = until
	return r
}

func (r *Reason) Error() string { return r.Message }

// Advice is the message with what to do next, for someone whose request was refused.
func (r *Reason) Advice() string {
	if next := codeInfos[r.Code].retry; next != "" {
		return r.Message + "; " + next
	}
	return r.Message
}

// ErrForbidden marks an error that is caused by a permission that the reader lacks.
var ErrForbidden = errors.New("is forbidden")
