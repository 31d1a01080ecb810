// Package timing holds the arithmetic on times that planners and retries share.
package timing

import (
	"time"
)

// Earliest returns the earlier of two times, where the zero time stands for never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Backoff is the delay after a number of consecutive failures. It starts at 1 s and doubles up to the limit.
func Backoff(failures int, limit time.Duration) time.Duration {
	return min(time.Second<<min(max(failures, 1)-1, 16), limit)
}

// Next returns the earlier of two wake-up times. It ignores the candidate unless that lies after now.
func Next(now, wake, candidate time.Time) time.Time {
	if candidate.After(now) {
		return Earliest(wake, candidate)
	}
	return wake
}
