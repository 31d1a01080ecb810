package group

// Reading is the last look at a reference. With neither Known nor Err, the first look is under way.
type Reading struct {
	Known    bool
	Replicas int
	// Err says why the count is not known, and how to mend that.
	Err error
	// WriteBackErr says why the status is not written.
	WriteBackErr error
}
