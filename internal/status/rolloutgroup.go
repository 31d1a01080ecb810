package status

import (
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
)

// RolloutGroup is the report on what a group's RolloutGroup adds to it.
type RolloutGroup struct {
	// Quorum is absent unless the spec asks for one.
	Quorum      *Quorum `json:"quorum,omitempty"`
	TopologyKey string  `json:"topologyKey,omitempty"`
	Checks      []Check `json:"checks,omitempty"`
	// Leaders names the pods that said that they lead when the present rollout last asked them.
	Leaders       []string `json:"leaders,omitempty"`
	GuardsDeletes bool     `json:"guardsDeletes,omitempty"`
}

// Quorum counts the voters as the budget does for an eviction.
type Quorum struct {
	Voters   int `json:"voters"`
	Up       int `json:"up"`
	Majority int `json:"majority"`
}

// Check says that a check is set. It has no path, header, command or query, since the status page needs no login.
type Check struct {
	Name string `json:"name"`
	// Type is http, exec or query.
	Type      string `json:"type"`
	FromPeers bool   `json:"fromPeers,omitempty"`
}

// CheckOf describes a check.
func CheckOf(check *rolloutgroup.Check) Check {
	described := Check{Name: check.Purpose.Name(), Type: "query", FromPeers: check.FromPeers}
	if check.HTTP != nil {
		described.Type = "http"
	} else if check.Exec != nil {
		described.Type = "exec"
	}
	return described
}

// rolloutGroupOf returns nil for a group that has no RolloutGroup.
func rolloutGroupOf(snap *group.Snapshot, now time.Time) *RolloutGroup {
	object := snap.RolloutGroup
	if object == nil {
		return nil
	}
	report := &RolloutGroup{TopologyKey: object.TopologyKey, GuardsDeletes: object.GuardsDeletes}
	if object.Quorum {
		census := budget.AvailabilityOf(snap, ledger.Eviction, now).Census()
		report.Quorum = &Quorum{Voters: census.Voters, Up: census.Up, Majority: census.Majority()}
	}
	for _, check := range object.Checks() {
		report.Checks = append(report.Checks, CheckOf(check))
	}
	for _, z := range snap.Members() {
		for _, pod := range z.Pods {
			if snap.Leads(pod) {
				report.Leaders = append(report.Leaders, pod.Name)
			}
		}
	}
	return report
}
