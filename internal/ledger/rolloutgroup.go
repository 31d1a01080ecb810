package ledger

import (
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/workload"
)

// Leadership is the section on the pods that lead their application. It is edited by the rollout planner.
type Leadership struct {
	// Leaders holds the outdated pods whose last answer to the check isLeader was yes. They restart last.
	Leaders []types.UID `json:"leaders,omitempty"`
}

// SetLeader records a pod's answer. Copies of the ledger are not affected.
func (l *Leadership) SetLeader(pod types.UID, leads bool) {
	l.Leaders = without(l.Leaders, func(listed types.UID) bool { return listed == pod })
	if leads {
		l.Leaders = append(l.Leaders, pod)
		slices.Sort(l.Leaders)
	}
}

// Whereabouts is the section of a record on what a pod that is gone can no longer show. It is edited by ledgersync.
type Whereabouts struct {
	// RemovedVoters holds the ordinals that left a quorum unprepared, in ascending order. The application may still
	// count them as members.
	RemovedVoters []int `json:"removedVoters,omitempty"`
	// Placement holds the topology zone in which each ordinal last had a node.
	Placement map[int]string `json:"placement,omitempty"`
}

// Checked is a pod's answer to the check caughtUp.
type Checked struct {
	// Run changes whenever the pod is replaced, restarts, or turns Ready again.
	Run    uint32 `json:"run"`
	Passed bool   `json:"passed,omitempty"`
}

// CheckedOf returns the record of an answer that the pod gives now.
func CheckedOf(pod *workload.Pod, passed bool) Checked {
	run := strconv.AppendInt([]byte(pod.UID), pod.Transition.Unix(), 10)
	return Checked{crc32.ChecksumIEEE(strconv.AppendInt(run, int64(pod.Restarts), 10)), passed}
}

// EditCaughtUp changes the answers. Copies of the record are not affected.
func (rec *Record) EditCaughtUp(edit func(map[int]Checked)) {
	rec.CaughtUp = edited(rec.CaughtUp, edit)
}

// Wish is a count that someone wrote to a workload's /scale, on its way to the annotation desired-replicas. A webhook
// cannot change the annotations in such a write.
type Wish struct {
	Workload types.UID `json:"set"`
	Replicas int       `json:"replicas"`
	At       time.Time `json:"at"`
}

// Joining counts a voter that an upscale adds as down, from before the write is sent until it shows.
type Joining struct {
	Zone string `json:"zone"`
	// UID and Generation identify the only workload and generation on which the write can succeed.
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
	Until      time.Time `json:"until"`
}

// Pending reports whether the write to that workload may still be stored.
func (j Joining) Pending(w *workload.Workload, now time.Time) bool {
	return j.UID == w.UID && w.Generation <= j.Generation && now.Before(j.Until)
}
