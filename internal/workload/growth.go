package workload

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
)

// Growth tracks the ordinals that an upscale added and that are known not to have been Ready since. Those that have
// not even run hold no data, so they need no preparation to leave. An ordinal drops out when its pod is Ready, and also
// when its pod is replaced unseen, since that pod may have been Ready.
type Growth struct {
	Workload types.UID `json:"set"`
	// Pods holds, for each such ordinal, a prefix of the UID of its first pod.
	Pods map[int]string `json:"pods,omitempty"`
	// Replaced holds the ordinals whose first pod was deleted before it was Ready. They count as having run.
	Replaced map[int]Replacement `json:"replaced,omitempty"`
	// NotYetCreated holds the ordinals for which no pod has been seen yet.
	NotYetCreated []Span `json:"unborn,omitempty"`
	// Version is the StatefulSet's resourceVersion when NotYetCreated was last known to be right. A pod that was created
	// and deleted unobserved would have changed the StatefulSet's status, and so its resourceVersion.
	Version string `json:"version,omitempty"`
}

// Replacement is the latest pod of an ordinal, none of whose pods has been Ready.
type Replacement struct {
	// UID is a prefix of the pod's UID.
	UID string `json:"uid"`
	// Terminating means that the pod was seen being deleted, so that it can no longer turn Ready.
	Terminating bool `json:"terminating,omitempty"`
	// FirstCreated is when the ordinal's first pod was created.
	FirstCreated time.Time `json:"firstCreated"`
}

// IsZero reports whether no ordinal is tracked.
func (g Growth) IsZero() bool { return len(g.Pods)+len(g.Replaced)+len(g.NotYetCreated) == 0 }

// Observe brings the record up to date. Added is the ordinals that were seen
// being added since the last call. Watched says that the zone has been observed
// without a gap since then; otherwise a new pod may not be its ordinal's first.
func (g Growth) Observe(w *Workload, pods Pods, added Span, watched bool) Growth {
	if g.Workload != w.UID {
		g = Growth{}
	}
	next := Growth{Workload: w.UID, Pods: map[int]string{}}
	for ordinal, uid := range g.Pods {
		if pod := pods.With(ordinal); w.Wants(ordinal) && pod != nil && pod.shortUID() == uid && pod.NeverReady() {
			next.Pods[ordinal] = uid
			if pod.Terminating {
				next.addReplaced(ordinal, Replacement{uid, true, pod.Created.UTC()})
			}
		}
	}
	for ordinal, last := range g.Replaced {
		if latest, ok := last.next(pods.With(ordinal), watched); ok && w.Wants(ordinal) {
			next.addReplaced(ordinal, latest)
		}
	}
	if !watched {
		g.NotYetCreated, added = g.notYetCreatedAt(w), Span{}
	}
	floor := w.Start
	for _, span := range append(g.NotYetCreated[:len(g.NotYetCreated):len(g.NotYetCreated)], added) {
		for _, part := range w.Within(Span{max(span.First, floor), span.End}) {
			first := part.First
			for _, pod := range pods.In(part) {
				if watched && pod.NeverReady() && !pod.Terminating && len(next.Pods) < maxTracked {
					next.Pods[pod.Ordinal] = pod.shortUID()
				}
				next.addNotYetCreated(first, pod.Ordinal)
				first = pod.Ordinal + 1
			}
			next.addNotYetCreated(first, part.End)
			floor = part.End
		}
	}
	if next.IsZero() {
		return Growth{}
	}
	if len(next.Pods) == 0 {
		next.Pods = nil
	}
	if len(next.NotYetCreated) > 0 {
		next.Version = w.ResourceVersion
	}
	return next
}

// next returns the replacement as it is now, given the pod that has the ordinal, or nil. It reports false if one of the
// ordinal's pods may have been Ready.
func (r Replacement) next(pod *Pod, watched bool) (Replacement, bool) {
	if pod == nil {
		return r, r.Terminating && watched
	}
	known := pod.shortUID() == r.UID || (r.Terminating && watched)
	return Replacement{pod.shortUID(), pod.Terminating, r.FirstCreated}, known && pod.NeverReady()
}

func (g *Growth) addReplaced(ordinal int, r Replacement) {
	if g.Replaced == nil {
		g.Replaced = map[int]Replacement{}
	}
	if len(g.Replaced) < maxTracked/10 {
		g.Replaced[ordinal] = r
	}
}

// NeverReady reports whether an upscale added the ordinal, and none of its pods has been Ready since. It also returns
// when the first of those pods was created.
func (g Growth) NeverReady(w *Workload, pods Pods, ordinal int) (firstCreated time.Time, never bool) {
	pod, replacement := pods.With(ordinal), g.Replaced[ordinal]
	switch {
	case g.Workload != w.UID:
		return time.Time{}, false
	case pod == nil:
		return replacement.FirstCreated, replacement.Terminating
	case g.Pods[ordinal] == pod.shortUID():
		return pod.Created, pod.NeverReady()
	}
	return replacement.FirstCreated, replacement.UID == pod.shortUID() && pod.NeverReady()
}

// Without stops tracking an ordinal. Copies of the record are not affected.
func (g Growth) Without(ordinal int) Growth {
	if _, tracked := g.Pods[ordinal]; tracked {
		g.Pods = maps.Clone(g.Pods)
		delete(g.Pods, ordinal)
	}
	if _, tracked := g.Replaced[ordinal]; tracked {
		g.Replaced = maps.Clone(g.Replaced)
		delete(g.Replaced, ordinal)
	}
	if i := slices.IndexFunc(g.NotYetCreated, func(s Span) bool { return s.Has(ordinal) }); i >= 0 {
		rest := g.NotYetCreated[i].Without(SpanOf(ordinal))
		g.NotYetCreated = slices.Concat(g.NotYetCreated[:i], rest, g.NotYetCreated[i+1:])
	}
	if g.IsZero() {
		return Growth{}
	}
	return g
}

func (g Growth) notYetCreatedAt(w *Workload) []Span {
	if g.Version != w.ResourceVersion {
		return nil
	}
	return g.NotYetCreated
}

// maxTracked and the shortened UIDs keep a zone's record under 150 KiB.
const maxTracked = 5000

func (pod *Pod) shortUID() string { return string(pod.UID[:min(len(pod.UID), 8)]) }

func (g *Growth) addNotYetCreated(first, end int) {
	if first < end {
		g.NotYetCreated = append(g.NotYetCreated, Span{first, end})
	}
}

// MayHaveRun returns the wanted ordinals of a span that may have run, in
// ascending order. It gives up, and returns false, if there are more than MaxReplicas.
func (g Growth) MayHaveRun(w *Workload, pods Pods, span Span) ([]int, bool) {
	if g.Workload != w.UID {
		g = Growth{}
	}
	var started []int
	for ordinal, notYetCreated := span.First, g.notYetCreatedAt(w); ordinal < min(span.End, w.End()); ordinal++ {
		for len(notYetCreated) > 0 && notYetCreated[0].End <= ordinal {
			notYetCreated = notYetCreated[1:]
		}
		pod := pods.With(ordinal)
		switch {
		case w.Reserved.Has(ordinal):
			ordinal = w.At(w.Position(ordinal)) - 1
		case pod != nil && !pod.Ran && g.Pods[ordinal] == pod.shortUID():
		case pod == nil && len(notYetCreated) > 0 && notYetCreated[0].First <= ordinal:
			// A runaway upscale can add millions, so jump to the next pod or the end of the span.
			next := notYetCreated[0].End
			if created := pods.In(Span{ordinal, next}); len(created) > 0 {
				next = created[0].Ordinal
			}
			ordinal = next - 1
		case len(started) == settings.MaxReplicas:
			return nil, false
		default:
			started = append(started, ordinal)
		}
	}
	return started, true
}
