package simulation

import (
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/settings"
)

// What people do to settings in mid-operation.

// mistakes holds wrong values for each setting. An empty one leaves half of a pair, as an unset Helm value does.
var mistakes = map[string][]string{
	settings.KeyDelay: {"", "soon"}, settings.KeyDelayURL: {"", "pod/delay"},
	settings.KeyMirrorName: {""}, settings.KeyMirrorKind: {""},
	settings.KeyPrepare: {"True"}, settings.KeyPreparePath: {""}, settings.KeyPreparePort: {"", "http"},
	settings.KeyShare: {"half"}, settings.KeyRatio: {"half"}, settings.KeyMinReplicas: {"-1"},
	settings.KeyMaxReplicas: {"many"},
	settings.KeyUpStep:      {"0"}, settings.KeyDownStep: {"0"}, settings.KeyDecommissionURL: {"pod"},
	settings.KeyAfterUpscaleURL: {"pod"},
	settings.KeyBatches:         {"few"}, settings.KeyPartition: {"half"}, settings.KeyOrder: {"first"},
	settings.KeyLast: {"=="}, settings.KeySoak: {"long"},
	settings.KeyBeforeRestartURL: {"pod"}, settings.KeyAfterRestartURL: {"pod"}, settings.KeyWindow: {"weekdays"},
}

// mistype gives one of a zone's settings a wrong value for a while. The checks go on as if it were right.
func (w *world) mistype() {
	z := w.anyZone()
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(mistakes)), func(key string) bool {
		// A zone with a share that names no reference cannot keep its share, so the others grow meanwhile.
		return z.set.setting(key) == "" || (w.shares && (key == settings.KeyMirrorName || key == settings.KeyMirrorKind))
	})
	if len(keys) == 0 {
		return
	}
	key := pick(w.dice, keys...)
	correct, wrong := z.set.setting(key), pick(w.dice, mistakes[key]...)
	w.count("person", "mistypes", key+" of "+z.name+" as \""+wrong+"\"")
	w.editSetting(z, key, wrong)
	w.actLater(w.spread(time.Second, 3*time.Minute), func() {
		w.note("person", "corrects", key+" of "+z.name)
		w.editSetting(z, key, correct)
	})
}

// dropSetting takes a protection off every zone for good. What has begun under it has to be finished or undone.
func (w *world) dropSetting() {
	var choices []func() []string
	choose := func(on bool, drop func() []string) {
		if on {
			choices = append(choices, drop)
		}
	}
	choose(w.delay > 0, func() []string {
		w.delay = 0
		return []string{settings.KeyDelay, settings.KeyDelayURL}
	})
	choose(w.decommission, func() []string {
		w.decommission = false
		return []string{settings.KeyDecommissionURL}
	})
	choose(w.prepare, func() []string {
		w.prepare = false
		return []string{settings.KeyPrepare}
	})
	if len(choices) == 0 {
		return
	}
	keys := pick(w.dice, choices...)()
	w.count("person", "removes the setting", keys[0])
	for _, z := range w.zones[:w.zoneCount] {
		w.editSet(z, func(s *set) {
			s.labels, s.annotations = maps.Clone(s.labels), maps.Clone(s.annotations)
			for _, key := range keys {
				delete(s.labels, key)
				delete(s.annotations, key)
			}
		})
	}
}

func (s *set) setting(key string) string { return s.labels[key] + s.annotations[key] }

func (w *world) editSetting(z *zone, key, value string) {
	w.editSet(z, func(s *set) {
		place := &s.annotations
		if _, isLabel := s.labels[key]; isLabel {
			place = &s.labels
		}
		*place = maps.Clone(*place)
		(*place)[key] = value
	})
}
