package settings

import (
	"maps"

	"echelon.dev/echelon/internal/reason"
)

// Problem is a mistake in a StatefulSet's settings.
type Problem struct {
	Key     string // the setting that it concerns, spelt correctly
	Value   string // as typed, cut to a length that suits a message
	Blocks  Effect
	Message string // names the key, the value and the fix
}

// Reason reports the problem on a zone.
func (problem *Problem) Reason(zone string) *reason.Reason {
	return &reason.Reason{
		Code: reason.InvalidSetting, Zone: zone, Object: problem.Key + "=" + problem.Value, Message: problem.Message,
		Advisory: problem.Blocks == BlocksNothing,
	}
}

// GuardProblems returns the mistakes in the two labels that belong on other kinds than StatefulSets too.
func GuardProblems(labels, annotations map[string]string, isBudget bool) (messages []string) {
	if isBudget {
		labels = maps.Clone(labels)
		delete(labels, KeyGuardDeletes)
	}
	for _, problem := range Parse(labels, annotations).Problems {
		if problem.Key == KeyNoDelete || problem.Key == KeyGuardDeletes {
			messages = append(messages, problem.Message)
		}
	}
	return messages
}
