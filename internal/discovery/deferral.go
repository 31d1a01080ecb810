package discovery

import (
	"slices"
	"time"
)

// When many references change at once, the writes to their zones should go first. So a status write is put off while a
// crowd of other references, or their zones, have changed within debounce, but for no longer than maxDeferral. That
// does no harm, since an HPA reads the status only every 15 s. A few references that flap are no crowd.
const (
	crowd       = 4
	debounce    = 250 * time.Millisecond
	maxDeferral = 3 * time.Second
)

// scaling holds the last few references whose counts, or those of their zones, have changed. The latest comes first.
// The Layer's mutex guards it.
type scaling []scaled

type scaled struct {
	r  *reference
	at time.Time
}

func (s *scaling) note(r *reference) {
	others := slices.DeleteFunc(*s, func(earlier scaled) bool { return earlier.r == r })
	*s = slices.Insert(others[:min(len(others), crowd)], 0, scaled{r, time.Now()})
}

func (s *scaling) isCrowdedApartFrom(r *reference) bool {
	others := 0
	for _, change := range *s {
		if change.r != r && time.Since(change.at) < debounce {
			others++
		}
	}
	return others >= crowd
}

func (wk *worker) deferStatusWrite() bool {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if wk.deferredSince.IsZero() {
		wk.deferredSince = time.Now()
	}
	if wk.scaling.isCrowdedApartFrom(wk.r) && time.Since(wk.deferredSince) < maxDeferral {
		return true
	}
	wk.deferredSince = time.Time{}
	return false
}
