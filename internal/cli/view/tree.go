package view

import (
	"fmt"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/status"
)

// maxRuns is how many lines of pods a zone shows.
const maxRuns = 5

// tree puts each zone under what decides its replicas.
func (p *page) tree(zones []status.Zone) {
	var roots []string
	var columns struct{ name, count int }
	under := map[string][]status.Zone{}
	for _, z := range zones {
		root := rootOf(z)
		if under[root] == nil {
			roots = append(roots, root)
		}
		under[root] = append(under[root], z)
		columns.name, columns.count = max(columns.name, width(Safe(z.Name))), max(columns.count, width(fraction(z.Replicas, z.Replicas)))
	}
	for _, root := range roots {
		p.line("  ", Safe(root))
		var rules []string
		for i, z := range under[root] {
			branch, trunk := branches(i, len(under[root]))
			progress := func(done int) string {
				return p.bar(Cyan, int64(done), int64(z.Replicas)) + " " + pad(fraction(done, z.Replicas), columns.count)
			}
			p.line("  ", branch, pad(Safe(z.Name), columns.name), "  ready ", progress(z.Ready), "  updated ", progress(z.Updated), "  ", p.Paint(Yellow, p.remarks(z)))
			if len(z.Rules) > 0 {
				p.rules("  "+trunk, z.Rules, slices.Equal(rules, z.Rules))
			}
			rules = z.Rules
			p.pods("  "+trunk, z.Pods)
		}
	}
}

func rootOf(z status.Zone) string {
	switch {
	case z.ReferenceReplicas != nil:
		return fmt.Sprintf("%s asks for %d", z.Reference, *z.ReferenceReplicas)
	case z.Reference != "":
		return z.Reference + " (its count is unknown)"
	case z.Leader != "":
		return "Following " + z.Leader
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

func (p *page) remarks(z status.Zone) string {
	var remarks []string
	if z.Desired != nil && *z.Desired != z.Replicas {
		remarks = append(remarks, fmt.Sprintf("%d → %d", z.Replicas, *z.Desired))
	}
	if z.DelayEnds.After(p.now) {
		remarks = append(remarks, "in "+between(p.now, z.DelayEnds))
	}
	if z.Paused {
		remarks = append(remarks, "paused")
	}
	return strings.Join(remarks, " ")
}

func (p *page) rules(indent string, rules []string, repeated bool) {
	text := strings.Join(rules, ", ")
	if repeated {
		text = "the same settings"
	}
	for _, line := range p.wrap(Safe(text), width(indent)) {
		p.line(indent, p.Paint(Faint, line))
	}
}

// run is neighbours of which the same is said.
type run []status.Pod

// runsOf leaves out the pods that simply serve. Failing pods come first, so that no limit hides them.
func runsOf(pods []status.Pod) []run {
	var failing, others []run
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

func (p *page) pods(indent string, pods []status.Pod) {
	runs := runsOf(pods)
	for i, r := range runs {
		if i == maxRuns {
			p.line(indent, "└─ and ", group.Count(len(slices.Concat(runs[i:]...)), "more pod"))
			return
		}
		first, tone := r[0], Yellow
		name, text := first.Name, describe(first)
		switch down := first.State == status.PodFailing || first.State == status.PodNotReady; {
		case len(r) > 1:
			name += fmt.Sprintf(" to %s (%d pods)", r[len(r)-1].Name, len(r))
		case down && !first.Since.IsZero():
			text += ", for " + between(first.Since, p.now)
		}
		if first.State == status.PodFailing || first.State == status.PodMissing {
			tone = Red
		}
		branch, _ := branches(i, len(runs))
		p.line(indent, branch, Safe(name), "  ", p.Paint(tone, Safe(text)))
	}
}
