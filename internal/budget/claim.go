package budget

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

func expectCatchUps(snap *group.Snapshot, l *ledger.Ledger, pods []*workload.Pod) {
	for _, pod := range pods {
		if z, _ := snap.Find(pod.Name); (z != nil && z.HasAfterRestartHook()) || orphanCatchesUp(snap, pod) {
			l.AddCatchUp(ledger.CatchUp{Pod: pod.Name, Replaces: pod.UID})
		}
	}
}

// orphanCatchesUp reports whether the pod's zone is absent and had an after-restart hook.
func orphanCatchesUp(snap *group.Snapshot, pod *workload.Pod) bool {
	z, _ := group.Find(snap.Absent, pod.Name)
	if z == nil {
		return false
	}
	m, _ := snap.Ledger.Member(z.Name)
	return m.AfterRestart
}

// Claim counts pods as down, in every ledger.
func Claim(snap *group.Snapshot, cause ledger.Cause, now time.Time, pods ...*workload.Pod) {
	snap.TakingDown = slices.Concat(snap.TakingDown, pods)
	snap.EditLedgers(func(l *ledger.Ledger) {
		l.Claim(cause, now, pods...)
		expectCatchUps(snap, l, pods)
		if l.Reservation.For == cause {
			l.Reservation = ledger.Reservation{}
		}
		if slices.ContainsFunc(pods, func(pod *workload.Pod) bool { return pod.Name == l.Drain.Pod }) {
			l.Drain = ledger.Drain{}
		}
	})
}
