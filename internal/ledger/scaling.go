package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// FirstAnswer is when a pod first answered Echelon's call on the delayed-downscale URL.
type FirstAnswer struct {
	UID types.UID `json:"uid"`
	At  time.Time `json:"at"`
}

// Intent is a decrease of replicas that was allowed, and whose write is not yet known to have been stored or lost.
type Intent struct {
	ID string `json:"id"`
	// UID and Generation identify the only StatefulSet and generation on which the write can succeed.
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
	From       int       `json:"from"`
	To         int       `json:"to"`
	At         time.Time `json:"at"`
	// Shift is how far the write moves spec.ordinals.start.
	Shift int `json:"shift,omitempty"`
	// Harmless means that the write removes only pods that never started.
	Harmless bool `json:"harmless,omitempty"`
}

// ExpiresAt is the time from which the write can no longer be stored.
func (i Intent) ExpiresAt() time.Time { return i.At.Add(ClaimLifetime) }

// Kept is the ordinals that the workload has after the write.
func (i Intent) Kept(before workload.Ordinals) workload.Ordinals { return before.Moved(i.To, i.Shift) }

// Prepared lists pods, by ordinal, that may have been called on a URL.
type Prepared struct {
	URL string `json:"url"`
	// Former is the URL before an edit of the annotation, which some of them may have been called on.
	Former   string `json:"former,omitempty"`
	Ordinals []int  `json:"ordinals"` // ascending
}

// IsZero reports whether no pod is listed.
func (prepared Prepared) IsZero() bool { return len(prepared.Ordinals) == 0 }

// Lists reports whether the ordinal is listed.
func (prepared Prepared) Lists(ordinal int) bool {
	_, found := slices.BinarySearch(prepared.Ordinals, ordinal)
	return found
}

// With returns the list with more pods, which are called on url.
func (prepared Prepared) With(url string, ordinals []int) Prepared {
	if len(ordinals) == 0 {
		return prepared
	}
	all := slices.Concat(prepared.Ordinals, ordinals)
	slices.Sort(all)
	return Prepared{URL: url, Former: prepared.OtherURL(url), Ordinals: slices.Compact(all)}
}

// OtherURL returns the other URL that the pods may have been called on, or "".
func (prepared Prepared) OtherURL(url string) string {
	if prepared.URL == url {
		return prepared.Former
	}
	return prepared.URL
}

// Without returns the list without the pods for which drop is true.
func (prepared Prepared) Without(drop func(ordinal int) bool) Prepared {
	prepared.Ordinals = slices.DeleteFunc(slices.Clone(prepared.Ordinals), drop)
	if prepared.IsZero() {
		return Prepared{}
	}
	return prepared
}

// Downscaled records that a decrease was stored at about that time. The time is published only for a zone that has
// prepare-downscale or a pause between zones.
func (rec *Record) Downscaled(w *workload.Workload, at time.Time) {
	rec.LastDownscale = timing.Latest(rec.LastDownscale, at)
	rec.Unpublished = w.Prepare || w.ZonePause > 0
}

// Unlist takes the pods for which drop is true off the lists of the delayed-downscale URL.
func (rec *Record) Unlist(drop func(ordinal int) bool) {
	rec.FirstAnswers = maps.Clone(rec.FirstAnswers)
	maps.DeleteFunc(rec.FirstAnswers, func(ordinal int, _ FirstAnswer) bool { return drop(ordinal) })
	if len(rec.FirstAnswers) == 0 {
		rec.FirstAnswers = nil
	}
	rec.Delayed = rec.Delayed.Without(drop)
	rec.Cancelling = rec.Cancelling.Without(drop)
	if rec.Delayed.IsZero() {
		rec.ListedAt, rec.DelayEnds = time.Time{}, time.Time{}
	}
}

func (prepared Prepared) merge(older Prepared) Prepared {
	if older.IsZero() {
		return prepared
	}
	merged := older.With(prepared.URL, prepared.Ordinals)
	merged.Former = cmp.Or(prepared.Former, merged.Former)
	return merged
}

// Cleanup tracks the calls to a zone's older pods after an upscale.
type Cleanup struct {
	Workload types.UID `json:"set"`
	// Size is the count that the zone was last seen with.
	Size int `json:"size"`
	// Older is how many pods are to be called, and Done how many of them have answered.
	Older int `json:"older,omitempty"`
	Done  int `json:"done,omitempty"`
	// Running means that this zone is the one in its group whose cleanup may run now.
	Running bool `json:"running,omitempty"`
}

// Unfinished reports whether a pod has yet to be called.
func (c Cleanup) Unfinished() bool { return c.Done < c.Older }
