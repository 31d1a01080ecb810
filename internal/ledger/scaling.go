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

// Scaling is the section on downscales that are still to come. It is edited by the mirror planner.
type Scaling struct {
	// Targets holds the count that a zone is going down to, while one of the pods that are to leave is not Ready. The
	// webhooks and other groups learn from it that such a pod holds up no downscale.
	Targets map[string]int `json:"targets,omitempty"`
}

// EditTargets changes the targets. Copies of the ledger are not affected.
func (s *Scaling) EditTargets(edit func(targets map[string]int)) { s.Targets = edited(s.Targets, edit) }

// edited returns a changed copy of a map. An empty result is nil, as it is when it is read back.
func edited[K comparable, V any](old map[K]V, edit func(map[K]V)) map[K]V {
	next := make(map[K]V, len(old))
	maps.Copy(next, old)
	edit(next)
	if len(next) == 0 {
		return nil
	}
	return next
}

// Forgotten says who gave a pod up, and when. The pod may then leave without its preparation.
type Forgotten struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
}

// AppliesTo reports whether the pod, which is nil if it is missing, is still given up. One that has been Ready is not.
func (f Forgotten) AppliesTo(pod *workload.Pod) bool {
	return !f.At.IsZero() && (pod == nil || !pod.ReadyAfter(f.At))
}

// EditForgottenPods changes the forgotten pods. Copies of the record are not affected.
func (rec *Record) EditForgottenPods(edit func(map[int]Forgotten)) {
	rec.ForgottenPods = edited(rec.ForgottenPods, edit)
}

// LeftPrepared is the ordinals whose pods were prepared when they left, and that have not been Ready since. Their
// volumes may still exist, but hold nothing that has to be handed over.
type LeftPrepared struct {
	Workload types.UID `json:"set"`
	// Generation is the workload's generation when this was last known to be right.
	Generation int64         `json:"generation"`
	Ordinals   workload.Span `json:"ordinals"`
}

// Pause is the section of a record from which the pause between zones is counted. Whoever notices a downscale edits it.
type Pause struct {
	LastDownscale time.Time `json:"lastDownscale,omitzero"`
	// Unpublished means that LastDownscale has yet to reach the annotation or the zone tracker.
	Unpublished bool `json:"unpublished,omitempty"`
}

// Removal is the section of a record on writes that remove pods. It is edited by the guard, through budget.
type Removal struct {
	Intents []Intent `json:"intents,omitempty"`
	// Shutdown lists the pods that may have been called on the prepare-downscale URL.
	Shutdown Prepared `json:"shutdown,omitzero"`
	// CancellingUntil works like a lease: until then, calls that cancel the preparations in Shutdown may be in flight.
	CancellingUntil time.Time `json:"undoUntil,omitzero"`
	// Unanswered is the time until which a call that timed out may still prepare a pod.
	Unanswered time.Time `json:"unanswered,omitzero"`
}

// Delay is the section of a record on the delay before a downscale. It is edited by the mirror planner.
type Delay struct {
	// Delayed lists the pods that may have been called on the delayed-downscale URL.
	Delayed Prepared `json:"delayed,omitzero"`
	// Cancelling lists those of Delayed whose cancellation has begun. They cannot leave until it has succeeded.
	Cancelling Prepared `json:"recalled,omitzero"`
	// ListedAt is when a pod was last added to Delayed. A preparation that a pod confirmed before then
	// may have been cancelled since.
	ListedAt time.Time `json:"listed,omitzero"`
	// FirstAnswers holds, by ordinal, the start of the delay of each pod whose own timestamp is implausible.
	FirstAnswers map[int]FirstAnswer `json:"firstAnswers,omitempty"`
	// DelayEnds is for display. The pods' own timestamps decide.
	DelayEnds time.Time `json:"delayEnds,omitzero"`
}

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
	workload.Move
	// Prepared means that every pod that the write removes is prepared for that, or has never been Ready.
	Prepared bool `json:"prepared,omitempty"`
	// Harmless means that the write removes only pods that never started or were forgotten.
	Harmless bool `json:"harmless,omitempty"`
}

// ExpiresAt is the time from which the write can no longer be stored.
func (i Intent) ExpiresAt() time.Time { return i.At.Add(ClaimLifetime) }

// Kept is the ordinals that the workload has after the write.
func (i Intent) Kept(before workload.Ordinals) workload.Ordinals { return before.Moved(i.To, i.Move) }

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

// ListsOn reports whether the ordinal is listed, and the pods are called on that URL.
func (prepared Prepared) ListsOn(url string, ordinal int) bool {
	return prepared.URL == url && prepared.Lists(ordinal)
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

// Published records that the downscale at that time has reached the annotation or the zone tracker.
func (p *Pause) Published(at time.Time) { p.Unpublished = p.Unpublished && !p.LastDownscale.Equal(at) }

// EndCancellation records the answers to the calls that began to cancel preparations at that time. It returns when to
// repeat them because a call that prepares a pod may still be in flight, or zero.
func (r *Removal) EndCancellation(began time.Time, answered Prepared, callMayArrive bool) (again time.Time) {
	if !r.CancellingUntil.Equal(began.Add(ClaimLifetime)) {
		return time.Time{} // CancellingUntil has passed, and the pods may have been prepared again.
	}
	// A cancellation that timed out may still arrive, and must not reach a pod that was prepared again.
	if !callMayArrive {
		r.CancellingUntil = time.Time{}
	}
	if began.Before(r.Unanswered) {
		return r.Unanswered
	}
	r.Shutdown = r.Shutdown.Without(answered.Lists)
	return time.Time{}
}

// DropIntent removes an intent. Copies of the record are not affected.
func (r *Removal) DropIntent(id string) {
	r.Intents = without(r.Intents, func(intent Intent) bool { return intent.ID == id })
}

// Unlist takes the pods for which drop is true off the lists of the delayed-downscale URL.
func (rec *Record) Unlist(drop func(ordinal int) bool) {
	rec.FirstAnswers = edited(rec.FirstAnswers, func(answers map[int]FirstAnswer) {
		maps.DeleteFunc(answers, func(ordinal int, _ FirstAnswer) bool { return drop(ordinal) })
	})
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
	// Ordinals are those that the zone was last seen with. Older and Done count its pods from the lowest of them.
	Ordinals workload.Ordinals `json:"ordinals,omitzero"`
	// Older is how many pods are to be called, and Done how many of them have answered.
	Older int `json:"older,omitempty"`
	Done  int `json:"done,omitempty"`
	// Running means that this zone is the one in its group whose cleanup may run now.
	Running bool `json:"running,omitempty"`
}

// Unfinished reports whether a pod has yet to be called.
func (c Cleanup) Unfinished() bool { return c.Done < c.Older }
