package group

import (
	"echelon.dev/echelon/internal/workload"
)

// Key names a group.
type Key struct {
	Namespace, Name string
	// Ungrouped marks a StatefulSet without a rollout-group, which is a group of its own under its own name.
	Ungrouped bool
}

func (k Key) String() string { return k.Namespace + "/" + k.Name }

// KeyOf names the workload's group.
func KeyOf(w *workload.Workload) Key { return KeyIn(w, w.Group) }

// KeyIn names the group that the workload is in with that value of rollout-group.
func KeyIn(w *workload.Workload, group string) Key {
	if group == "" {
		return Key{Namespace: w.Namespace, Name: w.Name, Ungrouped: true}
	}
	return Key{Namespace: w.Namespace, Name: group}
}
