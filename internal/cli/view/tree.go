package view

import (
	"fmt"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/status"
)

// maxRuns limits the lines of pods that are shown for a zone.
const maxRuns = 5

// tree draws each zone under the source of its replica count.
func (out *printer) tree(zones []status.Zone) {
	var roots []string
	var columns struct{ name, count int }
	under := map[string][]status.Zone{}
	for _, z := range zones {
		root := rootOf(z)
		if under[root] == nil {
			roots = append(roots, root)
		}
		under[root] = append(under[root], z)
		columns.name = max(columns.name, width(Escape(z.Name)))
		columns.count = max(columns.count, width(fraction(z.Replicas, z.Replicas)))
	}
	for _, root := range roots {
		out.line("  ", Escape(root))
		var rules []string
		for i, z := range under[root] {
			branch, trunk := branches(i, len(under[root]))
			progress := func(done int) string {
				return out.bar(Cyan, int64(done), int64(z.Replicas)) + " " + pad(fraction(done, z.Replicas), columns.count)
			}
			if z.Unseen {
				out.line("  ", branch, pad(Escape(z.Name), columns.name), "  ", out.Paint(Red, "counts as down"))
				continue
			}
			out.line("  ", branch, pad(Escape(z.Name), columns.name),
				"  ready ", progress(z.Ready), "  updated ", progress(z.Updated), "  ", out.Paint(Yellow, out.remarks(z)))
			if len(z.Rules) > 0 && slices.Equal(rules, z.Rules) {
				out.faint("  "+trunk, "the same settings")
			} else if len(z.Rules) > 0 {
				out.faint("  "+trunk, strings.Join(z.Rules, ", "))
			}
			rules = z.Rules
			for _, update := range z.Updates {
				out.faint("  "+trunk, update.Message)
			}
			for _, v := range z.Volumes {
				out.faint("  "+trunk, fmt.Sprintf("volume %s: %s claims at %s", v.Template, fraction(v.Grown, v.Claims), v.Size))
			}
			out.pods("  "+trunk, z.Pods)
		}
	}
}

func rootOf(z status.Zone) string {
	switch {
	case z.Unseen:
		return "Out of sight in cluster " + z.Cluster
	case z.HeldBy == "" || z.Desired == nil:
		return sourceOf(z)
	case z.Reference == "" && z.Leader == "":
		return fmt.Sprintf("%s holds the count at %d", z.HeldBy, *z.Desired)
	}
	return fmt.Sprintf("%s, but %s holds the count at %d", sourceOf(z), z.HeldBy, *z.Desired)
}

func sourceOf(z status.Zone) string {
	switch {
	case z.ReferenceReplicas != nil:
		return fmt.Sprintf("%s asks for %d", z.Reference, *z.ReferenceReplicas)
	case z.Reference != "":
		return z.Reference + " (its count is unknown)"
	case z.Leader != "":
		return "Following " + z.Leader
	case z.DesiredByAnnotation:
		return fmt.Sprintf("The annotation desired-replicas asks for %d", *z.Desired)
	}
	return "Sized by spec.replicas"
}

func branches(i, of int) (branch, trunk string) {
	if i == of-1 {
		return "└─ ", "   "
	}
	return "├─ ", "│  "
}

func fraction(done, total int) string { return fmt.Sprintf("%d/%d", done, total) }

func (out *printer) remarks(z status.Zone) string {
	var remarks []string
	if z.Desired != nil && *z.Desired != z.Replicas {
		remarks = append(remarks, fmt.Sprintf("%d → %d", z.Replicas, *z.Desired))
	}
	if z.ShrinksAt.After(out.now) {
		remarks = append(remarks, "in "+formatElapsed(out.now, z.ShrinksAt)+" or later")
	}
	switch {
	case z.Paused && len(remarks) > 0:
		return strings.Join(remarks, " ") + ", rollout paused" // A paused zone still scales.
	case z.Paused:
		return "paused"
	}
	return strings.Join(remarks, " ")
}

// podRun holds consecutive pods that have the same description.
type podRun []status.Pod

// runsOf leaves out the pods that are serving normally. Failing pods come first, so that maxRuns does not hide them.
func runsOf(pods []status.Pod) []podRun {
	var failing, others []podRun
	for first, end := 0, 0; first < len(pods); first = end {
		for end < len(pods) && describe(pods[end]) == describe(pods[first]) {
			end++
		}
		switch pod := pods[first]; {
		case pod.State == status.PodFailing:
			failing = append(failing, pods[first:end])
		case pod.Detail != "" || pod.Leaving:
			others = append(others, pods[first:end])
		}
	}
	return append(failing, others...)
}

func describe(pod status.Pod) string {
	var words []string
	if pod.Detail != "" {
		words = append(words, pod.Detail)
	}
	if pod.Leaving {
		words = append(words, "leaving")
	}
	if pod.Outdated {
		words = append(words, "old revision")
	}
	return strings.Join(words, ", ")
}

func (out *printer) pods(indent string, pods []status.Pod) {
	runs := runsOf(pods)
	for i, r := range runs {
		if i == maxRuns {
			out.line(indent, "└─ and ", display.Count(len(slices.Concat(runs[i:]...)), "more pod"))
			return
		}
		first, tone := r[0], Yellow
		name, text := first.Name, describe(first)
		switch down := first.State == status.PodFailing || first.State == status.PodNotReady; {
		case len(r) > 1:
			name += fmt.Sprintf(" to %s (%d pods)", r[len(r)-1].Name, len(r))
		case down && !first.Since.IsZero():
			text += ", for " + formatElapsed(first.Since, out.now)
		}
		if first.State == status.PodFailing || first.State == status.PodMissing {
			tone = Red
		}
		branch, _ := branches(i, len(runs))
		out.line(indent, branch, Escape(name), "  ", out.Paint(tone, Escape(text)))
	}
}
