// Package display formats counts, times and users' text for messages.
package display

import (
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/prometheus/common/model"
)

// Count puts a number before a noun, and makes the noun plural unless the number is 1.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Time formats a time for annotations and messages.
func Time(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Truncate cuts a user's text to a length that suits a message.
func Truncate(text string) string {
	const limit = 253
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return text
}

// Printable makes a user's text safe for a log line or a terminal.
func Printable(text string) string {
	quoted := strconv.Quote(Truncate(text))
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// Nearest returns the candidate of which the text is a likely misspelling, if any.
func Nearest(text string, candidates []string) (nearest string) {
	const maxTypos = 2
	best := maxTypos + 1
	for _, candidate := range candidates {
		if len(text) > len(candidate)+maxTypos || len(candidate) > len(text)+maxTypos {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(text), strings.ToLower(candidate)); d < best {
			nearest, best = candidate, d
		}
	}
	return nearest
}

// Duration formats a duration as a person would write it in a setting.
func Duration(d time.Duration) string { return model.Duration(d).String() }
