package group

import "errors"

// ErrForbidden marks an error that comes of the reader's own rights.
var ErrForbidden = errors.New("is forbidden")

// Reading is the last look at a reference. With neither Known nor Err, the first look is under way.
type Reading struct {
	Known    bool
	Replicas int
	// Err says why the count is not known, and how to mend that.
	Err error
	// WriteBackErr says why the status is not written.
	WriteBackErr error
}
