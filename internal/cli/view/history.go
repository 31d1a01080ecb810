package view

import (
	"io"
	"strings"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/ledger"
)

// History is the answer of history. Its JSON is a public format.
type History struct {
	Namespace string `json:"namespace"`
	Group     string `json:"group"`
	// Operations has the oldest first.
	Operations []ledger.PastOperation `json:"operations"`
}

// Operations writes a line for each operation, and under it one for each zone that it rolled out.
func Operations(w io.Writer, history History, style Style) error {
	out := &printer{Style: style}
	const timeColumns, tookColumns = len("2006-01-02T15:04:05Z  "), len("119m59s  ")
	if len(history.Operations) == 0 {
		out.line("No finished operation of ", Escape(history.Namespace+"/"+history.Group), " is on record.")
	} else {
		out.line(out.Paint(Bold, pad("ENDED", timeColumns)+pad("TOOK", tookColumns)+"OPERATION"))
	}
	for _, operation := range history.Operations {
		out.line(pad(display.Time(operation.Ended), timeColumns),
			pad(formatElapsed(operation.Began, operation.Ended), tookColumns), Escape(operation.Summary))
		for _, change := range operation.Revisions {
			text := change.Zone + ": " + change.From + " → " + change.To
			if change.From == change.To {
				text = change.Zone + ": back to " + change.To
			}
			out.faint(strings.Repeat(" ", timeColumns+tookColumns), text)
		}
	}
	_, err := io.WriteString(w, out.text.String())
	return err
}
