package status

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/prometheus/common/model"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
)

// rules lists the settings that apply to a zone and differ from their defaults. Each is named by
// the last part of its key.
func rules(z *group.Zone, byTopology bool) (all []string) {
	add := func(set bool, key string, value fmt.Stringer) {
		if set {
			all = append(all, path.Base(key)+"="+display.Truncate(value.String()))
		}
	}
	count := func(key string, n *int) {
		if n != nil {
			add(true, key, settings.Amount{Value: *n})
		}
	}
	count(settings.KeyForce, z.Force)
	add(z.Share > 0, settings.KeyShare, z.Share)
	add(z.Ratio > 0, settings.KeyRatio, z.Ratio)
	count(settings.KeyMinReplicas, z.Min)
	count(settings.KeyMaxReplicas, z.Max)
	add(z.UpStep.Value > 0, settings.KeyUpStep, z.UpStep)
	add(z.DownStep.Value > 0, settings.KeyDownStep, z.DownStep)
	add(z.ReplicasPolicy != "", settings.KeyOwner, text(z.ReplicasPolicy))
	add(z.Delay > 0, settings.KeyDelay, model.Duration(z.Delay))
	add(z.ZonePause > 0, settings.KeyZonePause, model.Duration(z.ZonePause))
	add(z.Prepare, settings.KeyPrepare, text("true"))
	add(z.NoDownscale, settings.KeyNoDownscale, text("true"))
	add(settings.Guards(z.Labels.Map()[settings.KeyNoDelete]), settings.KeyNoDelete, text("true"))

	add(z.GrowVolumes, settings.KeyGrowVolumes, text("true"))
	add(z.SkipProbes, settings.KeyVerifyPeers, text("false"))

	// Under a topologyKey the default is a whole topology zone, and not one pod.
	add(z.MaxUnavailable != settings.Amount{Value: 1} || (byTopology && z.MaxUnavailableSet),
		settings.KeyMaxUnavailable, z.MaxUnavailable)
	add(z.InPlace != "", settings.KeyInPlace, text(z.InPlace))
	add(len(z.Batches) > 0, settings.KeyBatches, batches(z.Batches))
	add(z.RolloutPartition.Value > 0 && z.ProblemWith(settings.KeyPartition) == nil, settings.KeyPartition,
		z.RolloutPartition)
	add(z.Order != 0, settings.KeyOrder, settings.Amount{Value: z.Order})
	add(z.Last != nil, settings.KeyLast, z.Last)
	add(z.Soak > 0, settings.KeySoak, model.Duration(z.Soak))
	add(z.HealthQuery != "", settings.KeyHealthQuery, text(strings.Join(strings.Fields(z.HealthQuery), " ")))
	add(len(z.Windows) > 0, settings.KeyWindow, z.Windows)
	add(z.ProgressDeadline != defaults.ProgressDeadline, settings.KeyProgressDeadline, model.Duration(z.ProgressDeadline))
	for _, hook := range z.HookURLs() {
		add(true, hook.Key, hookPath(hook.URL))
	}
	return all
}

var defaults = settings.Parse(nil, nil)

type text string

func (t text) String() string { return string(t) }

func batches(sizes []settings.Amount) text {
	texts := make([]string, len(sizes))
	for i, size := range sizes {
		texts[i] = size.String()
	}
	return text(strings.Join(texts, ","))
}

// hookPath leaves out the parts of a URL that can hold a secret, since the status page needs no login.
func hookPath(address string) text {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return text(cmp.Or(u.EscapedPath(), "/"))
}
