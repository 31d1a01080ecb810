package settings

import (
	"errors"
	"fmt"
)

// GroupBudget is what a RolloutGroup's budget means for the scaling of each of its workloads.
type GroupBudget struct {
	// OwnBudget means that the group has a quorum or a topologyKey. It then shrinks by one pod at a time.
	OwnBudget bool
	// Quorum means that it also grows by one pod at a time.
	Quorum bool
}

// noDefault holds the settings that a RolloutGroup cannot give to its workloads, each with the cause and the fix.
var noDefault = map[string]string{
	KeyGroup:           "is given by the RolloutGroup's name; remove it",
	KeyNoDelete:        "works only on the object itself, since its webhook selects objects by this label; put it there",
	KeyGuardDeletes:    "belongs on the RolloutGroup itself; move it to metadata.labels",
	KeyLastDownscale:   "is written by Echelon; remove it",
	KeyDesired:         "is written by Echelon; remove it, and set spec.replicas on the workload",
	KeyDesiredReserved: "is written by Echelon; remove it, and set spec.reserveOrdinals on the workload",
	KeyPromote:         "is written by kubectl echelon promote; remove it",
	KeyForget:          "is written by kubectl echelon forget; remove it",
}

// CheckDefault returns an error unless a RolloutGroup can give the setting to its workloads. The error finishes a
// sentence that starts with the key. It judges the key by itself, since a workload may carry the keys that go with it.
func CheckDefault(key, value string, asLabel bool) error {
	s, isSetting := known[key]
	switch intended := intendedKey(key); {
	case noDefault[key] != "":
		return errors.New(noDefault[key])
	case !isSetting && intended != "":
		return fmt.Errorf("is not a setting; did you mean the %s %s?", known[intended].place, intended)
	case !isSetting:
		return errors.New("is not one of Echelon's settings, and a default is never copied to a workload; remove it")
	case asLabel != (s.place == label):
		return fmt.Errorf("is read only as %s; move it to spec.defaults.%ss", s.place.withArticle(), s.place)
	}
	r := &reader{values: map[place]map[string]string{s.place: {key: value}}}
	r.settings(GroupBudget{})
	if cause, malformed := r.malformed[key]; malformed {
		return fmt.Errorf("has a value that %s", cause)
	}
	return nil
}
