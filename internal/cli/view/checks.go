package view

import (
	"io"
	"strings"

	"echelon.dev/echelon/internal/status"
)

// Checks is the answer of check. Its JSON is a public format.
type Checks struct {
	Namespace string `json:"namespace"`
	Group     string `json:"group"`
	// Answer is Failed if a check has failed on a pod, and otherwise No if a pod is held back or none leads.
	Answer Answer        `json:"answer"`
	Checks []CheckResult `json:"checks"`
	// NotAsked names the pods that are missing, not Ready or terminating.
	NotAsked []string `json:"notAsked,omitempty"`
}

// CheckResult holds the answers to one check.
type CheckResult struct {
	status.Check
	Answers []PodAnswer `json:"answers"`
	// ByPeers says for each pod whether the answers of its peers let it pass.
	ByPeers []PodAnswer `json:"byPeers,omitempty"`
	// Note says that no pod leads, or that several do.
	Note string `json:"note,omitempty"`
}

// PodAnswer is an answer from a pod, or about one.
type PodAnswer struct {
	Pod    string `json:"pod"`
	Answer Answer `json:"answer"`
	Cause  string `json:"cause,omitempty"`
}

// Answer is the outcome of a check.
type Answer string

// The answers.
const (
	Yes Answer = "yes"
	No  Answer = "no"
	// Failed means that the check gave neither a yes nor a valid no.
	Failed Answer = "error"
)

// Answers writes a paragraph for each check, with a line for each pod.
func Answers(w io.Writer, checks Checks, style Style) error {
	out := &printer{Style: style}
	for _, check := range checks.Checks {
		out.gap()
		out.line(out.Paint(Bold, describeCheck(check.Check)))
		out.answers(check.Answers)
		if len(check.ByPeers) > 0 {
			out.line("  So, by the answers of each pod's peers:")
			out.answers(check.ByPeers)
		}
		if check.Note != "" {
			out.line("  ", out.Paint(Yellow, Escape(check.Note)))
		}
	}
	if len(checks.NotAsked) > 0 {
		out.gap()
		out.line("Down, and so not asked: ", Escape(strings.Join(checks.NotAsked, ", ")))
	}
	_, err := io.WriteString(w, out.text.String())
	return err
}

func (out *printer) answers(answers []PodAnswer) {
	columns := 0
	for _, a := range answers {
		columns = max(columns, width(Escape(a.Pod)))
	}
	for _, a := range answers {
		tone := map[Answer]Tone{Yes: Green, No: Yellow, Failed: Red}[a.Answer]
		out.line("  ", out.Paint(tone, pad(string(a.Answer), len(Failed))), "  ",
			pad(Escape(a.Pod), columns), "  ", Escape(a.Cause))
	}
}
