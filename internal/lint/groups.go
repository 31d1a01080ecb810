package lint

import (
	"slices"
	"strings"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

// checkGroupLabels finds the zones that seem to be in another group than their author meant.
func (l *Linter) checkGroupLabels(n *namespace) {
	zones := map[string][]string{} // by group
	for _, set := range n.sets.sorted() {
		zones[set.object.Group] = append(zones[set.object.Group], set.Name)
	}
	delete(zones, "")
	for _, set := range n.sets.sorted() {
		name, ofPods := set.object.Stored().Group, set.object.raw.Spec.Template.Labels[settings.KeyGroup]
		switch {
		case name == "":
		case ofPods != "" && ofPods != name:
			// A whole group may have been renamed without a restart of its pods.
			l.report(errorIf(len(zones[ofPods]) > 0), CheckGroup, set.Origin, "label %s is %q, but its pods have %q. Only the "+
				"StatefulSet's label counts, so it rolls at the same time as any zone of %[3]q; make the two labels equal",
				settings.KeyGroup, display.Truncate(name), display.Truncate(ofPods))
		case len(zones[name]) == 1:
			if meant := similarGroup(name, set.Name, zones); meant != "" {
				l.report(Warning, CheckGroup, set.Origin, "label %s: no other StatefulSet has %q, so it rolls at the same time "+
					"as %s; did you mean %s?", settings.KeyGroup, display.Truncate(name), abbreviateNames(zones[meant]), meant)
			}
		}
	}
}

// similarGroup finds a group of several zones that has nearly the name, and whose zones are named like the zone.
func similarGroup(name, zone string, zones map[string][]string) string {
	stem := func(zone string) string { return zone[:strings.LastIndex(zone, "-")+1] }
	var candidates []string
	for other, members := range zones {
		if len(members) > 1 && stem(zone) != "" && stem(members[0]) == stem(zone) {
			candidates = append(candidates, other)
		}
	}
	slices.Sort(candidates)
	return display.Nearest(name, candidates)
}
