package group

// Reading is the result of the last read of a reference. If neither Known nor Err is set, the
// first read is still in progress.
type Reading struct {
	Known    bool
	Replicas int
	// Err says why the count is not known, and how to fix that.
	Err error
	// WriteBackErr says why the status is not written.
	WriteBackErr error
}
