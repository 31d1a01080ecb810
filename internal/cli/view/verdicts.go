package view

import (
	"io"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/reason"
)

// Evictions is the answer of can-evict. Its JSON is a public format.
type Evictions struct {
	// Allowed means that no pod is refused.
	Allowed bool       `json:"allowed"`
	Pods    []Eviction `json:"pods"`
}

// Eviction is the answer for one pod.
type Eviction struct {
	Namespace string  `json:"namespace"`
	Pod       string  `json:"pod"`
	Verdict   Verdict `json:"verdict"`
	// Code is absent where a native PodDisruptionBudget decides.
	Code   reason.Code `json:"code,omitempty"`
	Reason string      `json:"reason"`
	Until  time.Time   `json:"until,omitzero"`
	// Unasked names the checks of a RolloutGroup that can still hold the eviction back.
	Unasked []string `json:"unasked,omitempty"`
}

// Verdict says whether a pod may be evicted.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "yes"
	// InTurn means that the pod may be evicted, but not at the same time as the pods listed before it.
	InTurn  Verdict = "in turn"
	Refused Verdict = "no"
)

// Verdicts writes one line for each pod.
func Verdicts(w io.Writer, evictions Evictions, style Style) error {
	out := &printer{Style: style}
	var columns struct{ verdict, name int }
	for _, e := range evictions.Pods {
		columns.verdict = max(columns.verdict, len(e.Verdict))
		columns.name = max(columns.name, width(Escape(e.Namespace+"/"+e.Pod)))
	}
	for _, e := range evictions.Pods {
		tone := map[Verdict]Tone{Allowed: Green, InTurn: Yellow, Refused: Red}[e.Verdict]
		reason := e.Reason
		if !e.Until.IsZero() {
			reason += " (until " + display.Time(e.Until) + ")"
		}
		out.line(out.Paint(tone, pad(string(e.Verdict), columns.verdict)), "  ",
			pad(Escape(e.Namespace+"/"+e.Pod), columns.name), "  ", Escape(reason))
	}
	if len(evictions.Pods) == 0 {
		out.line(out.Paint(Green, string(Allowed)), "  there is no pod to evict")
	}
	_, err := io.WriteString(w, out.text.String())
	return err
}
