package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
)

// maxReasons limits the reasons that the text shows for a group. The JSON has all of them.
const maxReasons = 6

// Status writes the text view of a report. If there are several groups, the most urgent come first, and Settled groups
// without any reason take one line each.
func Status(w io.Writer, report status.Report, style Style) error {
	out := &printer{Style: style, now: report.Time}
	for _, warning := range report.Warnings {
		out.field("Note", Yellow, warning)
	}
	var quiet []status.Group
	for _, g := range slices.SortedStableFunc(slices.Values(report.Groups), byUrgency) {
		if g.Quiet() && len(report.Groups) > 1 {
			quiet = append(quiet, g)
		} else {
			out.group(g)
		}
	}
	out.list(quiet)
	if len(report.Groups) == 0 {
		out.gap()
		out.line("No StatefulSet here has the label " + settings.KeyGroup + ", a RolloutGroup or a setting of Echelon's.")
	}
	_, err := io.WriteString(w, out.text.String())
	return err
}

// Progress describes a group in one line, which changes only when the group does.
func Progress(g status.Group) string {
	ready, updated, replicas := g.Totals()
	line := fmt.Sprintf("%s, %d/%d ready, %d/%[3]d updated", g.State, ready, replicas, updated)
	if len(g.Reasons) > 0 {
		line += ": " + Escape(g.Cause)
	}
	return line
}

var urgency = []status.State{
	status.Stalled, status.Blocked, status.Degraded, status.Paused, status.Rolling, status.Scaling, status.Growing,
	status.Settled,
}

func byUrgency(a, b status.Group) int {
	rank := func(g status.Group) int {
		if inTrouble(g) {
			return slices.Index(urgency, g.State)
		}
		return len(urgency) + slices.Index(urgency, g.State)
	}
	return cmp.Compare(rank(a), rank(b))
}

func inTrouble(g status.Group) bool { return g.HasFault() || g.State == status.Degraded }

// state paints the group's state. A group with a fault never looks healthy.
func (out *printer) state(g status.Group) string {
	tone := stateTones[g.State]
	if g.HasFault() && tone != Red {
		tone = Yellow
	}
	return out.Paint(tone, string(g.State))
}

var stateTones = map[status.State]Tone{
	status.Stalled: Red, status.Blocked: Red,
	status.Degraded: Yellow, status.Paused: Yellow,
	status.Rolling: Cyan, status.Scaling: Cyan, status.Growing: Cyan,
	status.Settled: Green,
}

type printer struct {
	Style
	now  time.Time
	text strings.Builder
}

func (out *printer) line(parts ...string) {
	out.text.WriteString(strings.TrimRight(strings.Join(parts, ""), " ") + "\n")
}

func (out *printer) gap() {
	if out.text.Len() > 0 {
		out.line()
	}
}

const margin = 10

// field writes text beside a label. It escapes the text.
func (out *printer) field(label string, tone Tone, text string) {
	for _, line := range out.wrap(Escape(text), margin) {
		out.line(out.label(label, tone), line)
		label = ""
	}
}

// faint writes text that matters less, with the indent before each of its lines. It escapes the text.
func (out *printer) faint(indent, text string) {
	for _, line := range out.wrap(Escape(text), width(indent)) {
		out.line(indent, out.Paint(Faint, line))
	}
}

func (out *printer) label(label string, tone Tone) string {
	return "  " + out.Paint(tone, label) + strings.Repeat(" ", margin-2-len(label))
}

func title(g status.Group) string {
	if g.Ungrouped {
		return Escape(g.Namespace + "/statefulset/" + g.Name)
	}
	return Escape(g.Namespace + "/" + g.Name)
}

func (out *printer) list(groups []status.Group) {
	columns := 0
	for _, g := range groups {
		columns = max(columns, width(title(g)))
	}
	for i, g := range groups {
		if i == 0 {
			out.gap()
		}
		out.line(pad(title(g), columns), "  ", out.state(g), "  ", Escape(g.Cause))
	}
}

func (out *printer) group(g status.Group) {
	out.gap()
	if len(g.Reasons) == 0 {
		out.line(out.Paint(Bold, title(g)), "  ", out.state(g), "  ", Escape(g.Cause))
	} else {
		out.line(out.Paint(Bold, title(g)), "  ", out.state(g))
	}
	out.reasons(g)
	if len(g.Zones) > 0 {
		out.line()
		out.tree(g.Zones)
	}
	if len(g.Budgets) > 0 || g.Last.Summary != "" || !g.Promotion.At.IsZero() || g.RolloutGroup != nil ||
		g.Cluster != "" {
		out.line()
	}
	if g.Cluster != "" {
		out.field("Spans", Faint, fmt.Sprintf("%s; the ledger is in %s, and this is %s",
			strings.Join(g.Clusters, ", "), g.Clusters[0], g.Cluster))
	}
	if len(g.ForgottenClusters) > 0 {
		out.field("Forgot", Faint, strings.Join(g.ForgottenClusters, ", ")+
			"; a cluster counts again once it answers and has the same list")
	}
	out.rolloutGroup(g)
	if budgets := strings.Join(g.Budgets, ", "); g.GuardsDeletes {
		out.field("Budget", Faint, budgets+"; guards deletes too")
	} else if budgets != "" {
		out.field("Budget", Faint, budgets)
	}
	if promotion := g.Promotion; !promotion.At.IsZero() {
		passed := "at no gate"
		if promotion.Gate != "" {
			passed = fmt.Sprintf("past %s in %s", promotion.Gate, promotion.Zone)
		}
		out.field("Gate", Faint, fmt.Sprintf("%s promoted the rollout %s, %s ago",
			promotion.By, passed, formatElapsed(promotion.At, out.now)))
	}
	if last := g.Last; last.Summary != "" {
		out.field("Last", Faint, fmt.Sprintf("%s; took %s, ended %s ago",
			last.Summary, formatElapsed(last.Began, last.Ended), formatElapsed(last.Ended, out.now)))
	}
}

// reasonGroup holds reasons that share one paragraph: the same message from several zones, or a stall and its cause.
type reasonGroup []status.Reason

func groupReasons(reasons []status.Reason) (distinct []reasonGroup) {
	for _, r := range reasons {
		i := slices.IndexFunc(distinct, func(same reasonGroup) bool {
			return same[0].Message == r.Message ||
				(same[0].Code == reason.Stalled && strings.HasSuffix(same[0].Message, r.Message))
		})
		if i < 0 {
			i = len(distinct)
			distinct = append(distinct, nil)
		}
		distinct[i] = append(distinct[i], r)
	}
	return distinct
}

func (out *printer) reasons(g status.Group) {
	distinct, printed := groupReasons(g.Reasons), map[string]bool{"": true}
	once := func(label string, tone Tone, text string) {
		if !printed[text] {
			out.field(label, tone, text)
		}
		printed[text] = true
	}
	for i, reasons := range distinct[:min(len(distinct), maxReasons)] {
		first, last := reasons[0], reasons[len(reasons)-1]
		label, tone := "Also", Bold
		if i == 0 {
			label = "Why"
		}
		if first.Fault {
			tone = Red
		}
		out.field(label, tone, first.Message)
		var zones []string
		for _, r := range reasons {
			zones = append(zones, r.Zone)
		}
		origin := string(last.Code)
		if first.Zone != "" {
			origin += " in " + strings.Join(slices.Compact(zones), ", ")
		}
		if !first.Since.IsZero() {
			origin += fmt.Sprintf(", since %s (%s)", display.Time(first.Since), formatElapsed(first.Since, out.now))
		}
		out.faint(out.label("", Faint), origin)
		once("Event", Yellow, first.Event)
		out.countdown(first)
		once("Next", Bold, last.Next)
	}
	if more := len(distinct) - maxReasons; more > 0 {
		out.field("Also", Bold, fmt.Sprintf("%d more, which -o yaml lists", more))
	}
	if !g.StallsAt.IsZero() {
		out.field("Stalls", Faint, "in "+formatElapsed(out.now, g.StallsAt)+" if nothing moves")
	}
}

func (out *printer) countdown(r status.Reason) {
	if !r.Until.After(out.now) {
		return
	}
	progress := ""
	if !r.Since.IsZero() {
		progress = out.bar(Cyan, out.now.Sub(r.Since).Milliseconds(), r.Until.Sub(r.Since).Milliseconds()) + " "
	}
	out.line(out.label("Ends", Cyan), progress, "in ", formatElapsed(out.now, r.Until), ", at ", display.Time(r.Until))
}
