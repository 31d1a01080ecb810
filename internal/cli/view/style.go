// Package view writes reports as text for a terminal. Whatever comes from the cluster or from a file passes through
// Escape on its way there.
package view

import (
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"
)

// Style describes what the terminal can do. The zero value suits a pipe.
type Style struct {
	Colour bool
	// Width is the column at which long lines wrap. If it is 0, they do not wrap.
	Width int
}

// Tone is the parameter of an escape sequence that sets the look of text.
type Tone string

// The tones. They only add emphasis, so the text means the same without them.
const (
	Bold   Tone = "1"
	Faint  Tone = "2"
	Red    Tone = "31"
	Green  Tone = "32"
	Yellow Tone = "33"
	Cyan   Tone = "36"
)

// Paint applies a tone to text that has already passed through Escape.
func (s Style) Paint(tone Tone, text string) string {
	if !s.Colour || text == "" {
		return text
	}
	return "\x1b[" + string(tone) + "m" + text + "\x1b[0m"
}

// Escape escapes the characters that a terminal would interpret or hide.
func Escape(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// wrap breaks text at spaces, so that it fits beside a margin.
func (s Style) wrap(text string, margin int) (lines []string) {
	const narrowest = 20
	if s.Width-margin < narrowest {
		return []string{text}
	}
	line := ""
	for word := range strings.SplitSeq(text, " ") {
		switch {
		case line == "":
			line = word
		case margin+width(line)+1+width(word) <= s.Width:
			line += " " + word
		default:
			lines = append(lines, line)
			line = word
		}
	}
	return append(lines, line)
}

func width(text string) int { return utf8.RuneCountInString(text) }

func pad(text string, columns int) string {
	return text + strings.Repeat(" ", max(0, columns-width(text)))
}

// bar draws a progress bar, which is full only when everything is done and empty only when nothing is.
func (s Style) bar(tone Tone, done, total int64) string {
	const cells = 10
	if done >= total {
		return s.Paint(Green, strings.Repeat("█", cells))
	}
	full := 0
	if done > 0 {
		full = max(1, int(done*cells/total))
	}
	return s.Paint(tone, strings.Repeat("█", full)) + s.Paint(Faint, strings.Repeat("░", cells-full))
}

func formatElapsed(from, to time.Time) string { return duration.HumanDuration(max(0, to.Sub(from))) }
