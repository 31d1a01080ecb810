package simulation

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/status"
)

// Explained is the rule on waiting.
const Explained Rule = "every wait has a reason"

// idleThreshold is how long nothing has to happen for the operator to count as waiting.
const idleThreshold = 3 * time.Second

// checkReasons runs before an idle period. An elected replica whose caches are current, and that
// has no request under way, has to say why a group has not reached its target.
func (w *world) checkReasons(s *site) {
	proc := s.elected
	if proc == nil || proc.audited == len(w.trace) || !proc.idle() {
		return
	}
	proc.audited = len(w.trace)
	var report *status.Report
	for _, z := range w.zones {
		work := w.unfinished(z)
		if work == "" || z.site != s || z.set.gone || z.set.deleting {
			continue
		}
		if report == nil {
			report = new(proc.controller.Report())
		}
		i := slices.IndexFunc(report.Groups, func(g status.Group) bool { return g.Name == z.key().Name })
		if i < 0 || len(report.Groups[i].Reasons) == 0 {
			w.violate(Explained, "%s, and %s gives no reason", work, proc.name)
			return
		}
		for _, r := range report.Groups[i].Reasons {
			if r.Code == "" || r.Object == "" || r.Since.IsZero() {
				w.violate(Explained, "a reason lacks its code, its object or its start: %+v", r)
			}
		}
		w.tally["explains a wait in a group that is "+string(report.Groups[i].State)]++
	}
}

func (proc *process) idle() bool {
	behind := slices.ContainsFunc(proc.watches.all(), func(wt *watch) bool { return !wt.current() })
	behind = behind || (proc.follower != nil && proc.follower.running)
	return !proc.dead && !proc.frozen() && !behind && proc.parked.Load() == 0 && proc.queue.empty()
}
