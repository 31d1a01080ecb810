package settings

import (
	"fmt"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/display"
)

// reader reads settings from an object's labels and annotations, and collects the problems.
type reader struct {
	values   map[place]map[string]string
	problems []Problem
	// malformed holds, by key, why a value does not parse.
	malformed map[string]string
}

func (r *reader) raw(key string) string { return r.values[known[key].place][key] }

func (r *reader) text(key string) string { return strings.TrimSpace(r.raw(key)) }

func (r *reader) broken(key string) bool {
	return slices.ContainsFunc(r.problems, func(problem Problem) bool { return problem.Key == key })
}

// parse returns the fallback for a key that is absent, empty or bad.
func parse[T any](r *reader, key string, fallback T, parser func(string) (T, error)) T {
	if r.text(key) == "" {
		return fallback
	}
	value, err := parser(r.text(key))
	if err != nil {
		r.reject(key, known[key].blocks, err.Error())
		if r.malformed == nil {
			r.malformed = map[string]string{}
		}
		r.malformed[key] = err.Error()
		return fallback
	}
	return value
}

func (r *reader) reject(key string, blocks Effect, cause string) {
	r.add(key, known[key].place, key, blocks, cause)
}

// rejectUnused reports those of the keys that are set, and that have no other problem, as having no effect.
func (r *reader) rejectUnused(cause string, keys ...string) {
	for _, key := range keys {
		if r.text(key) != "" && !r.broken(key) {
			r.reject(key, BlocksNothing, cause)
		}
	}
}

func (r *reader) add(key string, where place, typed string, blocks Effect, cause string) {
	value := display.Truncate(r.values[where][typed])
	if address, _, found := strings.Cut(value, "?"); found && strings.HasSuffix(key, "-url") {
		value = address + "?..." // the message reaches the status page, and a query can hold a secret
	}
	r.problems = append(r.problems, Problem{Key: key, Value: value, Blocks: blocks,
		Message: fmt.Sprintf("%s %s: %q %s", where, display.Printable(typed), value, cause)})
}

// absent reports a required key that is missing. If the key was already reported as misplaced or misspelt, that report
// gets the effect instead, so that one mistake makes one message.
func (r *reader) absent(key string, blocks Effect, fix string) {
	for i := range r.problems {
		if r.problems[i].Key == key {
			r.problems[i].Blocks |= blocks
			return
		}
	}
	r.problems = append(r.problems, Problem{Key: key, Blocks: blocks,
		Message: fmt.Sprintf("%s %s is missing; %s", known[key].place, key, fix)})
}
