// Package verdict holds what the clients in the test cluster tell the tests.
package verdict

import "time"

// Report is a client's verdict on all of its writes.
type Report struct {
	Acknowledged int
	// Failed describes the writes that the system did not accept.
	Failed []string
	// Lost names the copies that the system promised to keep, and does not have.
	Lost []string
}

// Members is what a client sees of the members of a quorum system.
type Members struct {
	// Leaders names the pods that say that they lead.
	Leaders []string
	// NotServing describes the members that cannot serve now.
	NotServing []string
	// MajorityLost describes each time that half of the members or more were down together.
	MajorityLost []string
}

// HandOff is what a prepared member of the store sends to the archive as it stops.
type HandOff struct {
	Pod string
	// Drained is for how long it had refused writes.
	Drained time.Duration
	Keys    []string
}
