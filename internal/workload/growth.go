package workload

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
)

// Growth tracks the ordinals that an upscale added and that are known not to
// have run since. They hold no data, so they need no preparation to leave.
// An ordinal drops out when its pod runs, and also when its pod is replaced,
// since the first one may have run unseen.
type Growth struct {
	Workload types.UID `json:"set"`
	// Pods holds, for each such ordinal, a prefix of the UID of its first pod.
	Pods map[int]string `json:"pods,omitempty"`
	// NotYetCreated holds the ordinals for which no pod has been seen yet.
	NotYetCreated []Span `json:"unborn,omitempty"`
	// Version is the StatefulSet's resourceVersion when NotYetCreated was last known to be right. A pod that was created
	// and deleted unobserved would have changed the StatefulSet's status, and so its resourceVersion.
	Version string `json:"version,omitempty"`
}

// IsZero reports whether no ordinal is tracked.
func (g Growth) IsZero() bool { return len(g.Pods) == 0 && len(g.NotYetCreated) == 0 }

// Observe brings the record up to date. Added is the ordinals that were seen
// being added since the last call. Watched says that the zone has been observed
// without a gap since then; otherwise a new pod may not be its ordinal's first.
func (g Growth) Observe(w *Workload, pods Pods, added Span, watched bool) Growth {
	if g.Workload != w.UID {
		g = Growth{}
	}
	next := Growth{Workload: w.UID, Pods: map[int]string{}}
	for ordinal, uid := range g.Pods {
		if pod := pods.With(ordinal); w.Wants(ordinal) && pod != nil && pod.shortUID() == uid && !pod.Ran {
			next.Pods[ordinal] = uid
		}
	}
	if !watched {
		g.NotYetCreated, added = g.notYetCreatedAt(w), Span{}
	}
	floor := w.Start
	for _, span := range append(g.NotYetCreated[:len(g.NotYetCreated):len(g.NotYetCreated)], added) {
		first, end := max(span.First, floor), min(span.End, w.End())
		for _, pod := range pods.In(Span{first, end}) {
			if watched && !pod.Ran && !pod.Terminating && len(next.Pods) < maxTracked {
				next.Pods[pod.Ordinal] = pod.shortUID()
			}
			next.addNotYetCreated(first, pod.Ordinal)
			first = pod.Ordinal + 1
		}
		next.addNotYetCreated(first, end)
		floor = max(floor, end)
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

// Without stops tracking an ordinal. Copies of the record are not affected.
func (g Growth) Without(ordinal int) Growth {
	if _, tracked := g.Pods[ordinal]; tracked {
		g.Pods = maps.Clone(g.Pods)
		delete(g.Pods, ordinal)
	}
	if i := slices.IndexFunc(g.NotYetCreated, func(s Span) bool { return s.Has(ordinal) }); i >= 0 {
		rest := g.NotYetCreated[i].Without(Span{ordinal, ordinal + 1})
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

// maxTracked and the shortened UIDs keep a zone's record under 100 KiB.
const maxTracked = 5000

func (pod *Pod) shortUID() string { return string(pod.UID[:min(len(pod.UID), 8)]) }

func (g *Growth) addNotYetCreated(first, end int) {
	if first < end {
		g.NotYetCreated = append(g.NotYetCreated, Span{first, end})
	}
}

// Started returns the wanted ordinals of a span that may have run, in
// ascending order. It gives up, and returns false, if there are more than MaxReplicas.
func (g Growth) Started(w *Workload, pods Pods, span Span) ([]int, bool) {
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
