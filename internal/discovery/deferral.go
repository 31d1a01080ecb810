package discovery

import "time"

// When many references change at once, the writes to their zones should go first. So a status write is put off until
// no other reference or its zones have changed for debounce, but for no longer than maxDeferral. That does no harm,
// since an HPA reads the status only every 15 s.
const (
	debounce    = 250 * time.Millisecond
	maxDeferral = 3 * time.Second
)

// scaling remembers when the counts of references, or of their zones, have changed. The Layer's mutex guards it.
type scaling struct {
	last *reference
	// lastAt is when last has changed, and otherAt when any other reference has.
	lastAt, otherAt time.Time
}

func (s *scaling) note(r *reference) {
	s.last, s.lastAt, s.otherAt = r, time.Now(), s.lastApartFrom(r)
}

func (s *scaling) lastApartFrom(r *reference) time.Time {
	if r == s.last {
		return s.otherAt
	}
	return s.lastAt
}

func (wk *worker) deferStatusWrite() bool {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if wk.deferredSince.IsZero() {
		wk.deferredSince = time.Now()
	}
	if time.Since(wk.scaling.lastApartFrom(wk.r)) < debounce && time.Since(wk.deferredSince) < maxDeferral {
		return true
	}
	wk.deferredSince = time.Time{}
	return false
}
