package lint

import (
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
)

// checkPortableDurations finds the durations that only Echelon reads. rollout-operator reads the delay as Prometheus
// does and the pause between zones as Go does, whereas Echelon takes both forms for both.
func (l *Linter) checkPortableDurations(set located[statefulSet]) {
	s := set.object
	delay, pause := s.raw.Annotations[settings.KeyDelay], s.raw.Labels[settings.KeyZonePause]
	if _, err := model.ParseDuration(delay); err != nil && s.Delay > 0 {
		l.report(Warning, CheckSwitchBack, set.Origin, "annotation %s: rollout-operator cannot read %q, so under it this "+
			"zone would not scale, even up; write %s", settings.KeyDelay, display.Truncate(delay),
			display.Duration(max(s.Delay, time.Millisecond)))
	}
	if _, err := time.ParseDuration(pause); err != nil && pause != "" && s.ProblemWith(settings.KeyZonePause) == nil {
		l.report(Warning, CheckSwitchBack, set.Origin, "label %s: rollout-operator cannot read %q, so under it downscales "+
			"in this group would fail; write %s", settings.KeyZonePause, display.Truncate(pause), s.ZonePause)
	}
}

// checkPortablePause finds a pause between zones that rollout-operator would not keep. Many groups that never ran under
// rollout-operator have such a pause, so it is reported only if the operator's Deployment still has that name.
func (l *Linter) checkPortablePause(n *namespace, snap *group.Snapshot) {
	migrated := func(o operator) bool { return strings.Contains(o.Name, "rollout-operator") }
	if len(snap.Zones) < 2 || !slices.ContainsFunc(l.deployedFor(n), migrated) {
		return
	}
	var unpaced []string
	for _, z := range snap.Zones {
		if !z.Mirror.IsZero() && z.ZonePause > 0 && !z.Prepare {
			unpaced = append(unpaced, z.Name)
		}
	}
	if len(unpaced) > 0 {
		l.report(Warning, CheckSwitchBack, n.sets[unpaced[0]].Origin, "label %s: rollout-operator ignores it on zones that "+
			"mirror a reference and lack %s, so under it %s would shrink without a pause; do not switch back while a zone "+
			"waits to scale down", settings.KeyZonePause, settings.KeyPrepare, abbreviateNames(unpaced))
	}
}
