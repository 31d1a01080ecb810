package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/status"
)

// maxPodsByZone limits the pods that are named for a topology zone. The JSON has all of them.
const maxPodsByZone = 10

// rolloutGroup writes what a group's RolloutGroup adds to it.
func (out *printer) rolloutGroup(g status.Group) {
	object := g.RolloutGroup
	if object == nil {
		return
	}
	title := rolloutgroup.Kind + " " + g.Name
	if object.GuardsDeletes {
		title += "; guards deletes too"
	}
	out.field("Object", Faint, title)
	if quorum := object.Quorum; quorum != nil && quorum.Voters > 0 {
		tone := Faint
		if quorum.Up < quorum.Majority {
			tone = Red
		}
		out.field("Quorum", tone, fmt.Sprintf("%d of %s up; the majority is %d",
			quorum.Up, display.Count(quorum.Voters, "voter"), quorum.Majority))
	}
	if object.TopologyKey != "" {
		out.field("Zones", Faint, "by "+object.TopologyKey)
		out.topologyZones(g.Zones)
	}
	var checks []string
	for _, check := range object.Checks {
		checks = append(checks, describeCheck(check))
	}
	if len(checks) > 0 {
		out.field("Checks", Faint, strings.Join(checks, ", "))
	}
	if len(object.Leaders) > 0 {
		out.field("Leader", Faint, strings.Join(object.Leaders, ", ")+", when last asked")
	}
}

func describeCheck(check status.Check) string {
	if check.FromPeers {
		return check.Name + " (" + check.Type + ", from peers)"
	}
	return check.Name + " (" + check.Type + ")"
}

func (out *printer) topologyZones(workloads []status.Zone) {
	pods := map[string][]string{}
	for _, z := range workloads {
		for _, pod := range z.Pods {
			pods[pod.TopologyZone] = append(pods[pod.TopologyZone], pod.Name)
		}
	}
	for _, zone := range slices.Sorted(maps.Keys(pods)) {
		names := strings.Join(pods[zone][:min(len(pods[zone]), maxPodsByZone)], ", ")
		if more := len(pods[zone]) - maxPodsByZone; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		if zone == "" {
			zone = "(unknown)"
		}
		out.field("", Faint, zone+": "+names)
	}
}
