package settings

import (
	"maps"
)

// needsLeavingPod holds the settings that call the pods which a change of the count removes or keeps.
var needsLeavingPod = []string{KeyDelay, KeyDelayURL, KeyPrepare, KeyDecommissionURL, KeyAfterUpscaleURL}

// needsRollout holds the settings that apply only where Echelon restarts the pods.
var needsRollout = []string{
	KeyMaxUnavailable, KeyPaused, KeyBatches, KeyPartition, KeyOrder, KeyLast, KeySoak, KeyHealthQuery, KeyWindow,
	KeyBeforeRestartURL, KeyAfterRestartURL, KeyInPlace,
}

// Unnumbered describes a workload whose pods Echelon does not know by their names.
type Unnumbered struct {
	Kind string
	// PodsKnown means that a selector tells which pods are the workload's.
	PodsKnown bool
	// LacksOnDelete means that the workload is unnumbered only because of its update strategy.
	LacksOnDelete bool
}

// ParseUnnumbered is like Parse, for a workload of a kind whose pods have no stable names. It reports the settings that
// such a kind cannot honour, and leaves them unset.
func ParseUnnumbered(w Unnumbered, labels, annotations map[string]string) Settings {
	kind, orToScale, orToRoll := w.Kind, ", or use a StatefulSet", ""
	if w.LacksOnDelete {
		const fix = ", or set spec.updateStrategy.type to OnDelete"
		kind, orToScale, orToRoll = kind+" without OnDelete", fix, fix
	}
	r := &reader{values: map[place]map[string]string{label: maps.Clone(labels), annotation: maps.Clone(annotations)}}
	r.findMistypedKeys()
	refuse := func(keys []string, blocks Effect, cause string) {
		for _, key := range keys {
			// A switch that is off asks for nothing.
			if Guards(r.text(key)) {
				r.reject(key, blocks, cause)
			}
			delete(r.values[known[key].place], key)
		}
	}
	refuse(needsLeavingPod, BlocksScaling|BlocksDownscale,
		"needs to know which pod leaves or is new, and a "+kind+" chooses that itself; remove it"+orToScale)
	refuse(needsRollout, BlocksNothing, "has no effect, because a "+kind+" replaces its pods itself; remove it"+orToRoll)
	refuse([]string{KeyVolumeSize, KeyGrowVolumes}, BlocksNothing,
		"has no effect, because the pods of this "+kind+" have no claims that are named after them; remove it")
	if !w.PodsKnown {
		refuse([]string{KeyUpStep, KeyDownStep}, BlocksScaling,
			"has to wait for pods, and the /scale of this "+kind+" has no selector for them; remove it")
	}
	for i := range r.problems {
		r.problems[i].Blocks &^= BlocksRollout | BlocksWaves | BlocksVolumes // A mistyped key holds no other zone either.
	}
	return r.settings(GroupBudget{})
}
