package status

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// addClusters adds the group's clusters to its report, with the zones of those that cannot be seen.
func (in Input) addClusters(g *Group) {
	if span := in.Snapshot.Span; span.Clusters != "" {
		g.Clusters, g.Cluster = span.Clusters.Names(), span.Self
	}
	for _, z := range in.Snapshot.ForgottenZones {
		if z.Absence == ledger.Unseen && slices.Contains(g.Clusters, z.Cluster()) &&
			!slices.Contains(g.ForgottenClusters, z.Cluster()) {
			g.ForgottenClusters = append(g.ForgottenClusters, z.Cluster())
		}
	}
	for _, z := range in.Snapshot.Absent {
		if z.Absence == ledger.Unseen {
			g.Zones = append(g.Zones,
				Zone{Name: z.Name, Cluster: z.Cluster(), Unseen: true, Replicas: z.Replicas, Pods: []Pod{}})
		}
	}
}

// notedElsewhere returns what the operators of the other clusters have noted about their own zones.
func (in Input) notedElsewhere(now time.Time) (reasons []*reason.Reason) {
	snap := in.Snapshot
	for _, cluster := range snap.Span.Clusters.Names() {
		v := workload.Viewpoint{From: cluster, To: snap.Span.Self}
		for _, note := range snap.Ledger.DisplayOf[cluster].Notes {
			over := !note.Until.IsZero() && now.After(note.Until)
			note.Zone, note.HeldUp = v.Name(note.Zone), v.Name(note.HeldUp)
			// What is wrong with the whole group is found here too.
			if over || workload.ClusterOf(note.Zone) != cluster || group.ZoneNamed(snap.Remote, note.Zone) == nil ||
				note.Object == "ledger" {
				continue
			}
			if pod := note.Pod(); pod != "" {
				note.Object = "pod/" + v.Name(pod)
			}
			note.Message, note.Private = "in cluster "+cluster+": "+note.Message, false
			reasons = append(reasons, &note)
		}
	}
	return reasons
}
