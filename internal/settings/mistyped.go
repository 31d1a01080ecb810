package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/display"
)

var knownKeys = slices.Sorted(maps.Keys(known))

// findMistypedKeys reports settings that are misspelt, or given as a label in place of an annotation or the reverse.
// Such a key is harmless if the real setting is there too.
func (r *reader) findMistypedKeys() {
	for _, where := range []place{label, annotation} {
		for _, typed := range slices.Sorted(maps.Keys(r.values[where])) {
			if strings.TrimSpace(r.values[where][typed]) != "" {
				r.checkKey(where, typed)
			}
		}
	}
	r.problems = abridge(r.problems)
}

// maxMistyped is how many mistyped keys of one object get a message each.
const maxMistyped = 20

// abridge shortens a list of more than maxMistyped problems, and puts one first that counts them all. It keeps a
// problem for each real setting and effect, since those decide what is blocked.
func abridge(problems []Problem) []Problem {
	if len(problems) <= maxMistyped {
		return problems
	}
	kept := []Problem{{Key: "metadata", Message: fmt.Sprintf(
		"metadata has %d keys that Echelon does not know or read; correct or remove those that are named to see the next",
		len(problems))}}
	var unknown []Problem
	for _, problem := range problems {
		same := func(other Problem) bool { return other.Key == problem.Key && other.Blocks == problem.Blocks }
		if _, isSetting := known[problem.Key]; !isSetting {
			unknown = append(unknown, problem)
		} else if !slices.ContainsFunc(kept, same) {
			kept = append(kept, problem)
		}
	}
	return append(kept, unknown[:min(len(unknown), maxMistyped)]...)
}

const (
	ownPrefix = "echelon.dev/"
	// rolloutOperatorPrefix starts most of rollout-operator's keys. Other keys under grafana.com/ may belong to another
	// program.
	rolloutOperatorPrefix = "grafana.com/rollout-"
)

func (r *reader) checkKey(where place, typed string) {
	if typed == KeyMarker {
		return
	}
	key := intendedKey(typed)
	s := known[key]
	if ownPrefix+strings.ToLower(typed) == key {
		s.blocks = BlocksNothing // a word such as min-replicas may well be someone else's
	}
	switch {
	case key == "" && strings.HasPrefix(typed, ownPrefix):
		r.add(typed, where, typed, BlocksNothing, "is under a key that this release does not know; correct or remove it")
	case key == "" && strings.HasPrefix(typed, rolloutOperatorPrefix):
		r.add(typed, where, typed, BlocksNothing,
			"is under a key that Echelon does not know, so it has no effect; correct or remove it")
	case key == "" || r.text(key) != "":
	case typed == key:
		r.add(key, where, typed, s.blocks,
			fmt.Sprintf("is read only as %s; move it to metadata.%ss", s.place.withArticle(), s.place))
	default:
		r.add(key, where, typed, s.blocks, fmt.Sprintf("is under an unknown key; did you mean the %s %s?", s.place, key))
	}
}

// intendedKey returns the setting that a key is or resembles. Keys under other people's prefixes resemble none.
func intendedKey(typed string) string {
	if _, known := known[typed]; known {
		return typed
	}
	// The search is expensive, and most keys are far from any of Echelon's.
	prefix, _, found := strings.Cut(typed, "/")
	if found && display.Nearest(prefix, []string{"grafana.com", "echelon.dev"}) == "" {
		return ""
	}
	if key := display.Nearest(typed, knownKeys); key != "" {
		return key
	}
	name := withoutPrefix(typed)
	for _, key := range knownKeys {
		if strings.EqualFold(name, withoutPrefix(key)) {
			return key
		}
	}
	return ""
}

func withoutPrefix(key string) string {
	return strings.TrimPrefix(strings.TrimPrefix(key, "grafana.com/"), ownPrefix)
}

// Concerns reports whether an annotation with that key can make a difference to Parse.
func Concerns(key string) bool {
	return key != KeyMarker &&
		(strings.HasPrefix(key, ownPrefix) || strings.HasPrefix(key, rolloutOperatorPrefix) || intendedKey(key) != "")
}
