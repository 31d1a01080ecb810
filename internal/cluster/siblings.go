package cluster

import (
	"slices"
	"sync/atomic"

	"echelon.dev/echelon/internal/workload"
)

// siblings holds the pods whose names point to one object. It also keeps one example of each sort of pod among them,
// so that a snapshot can find their owners and budgets without looking at thousands of pods.
type siblings struct {
	// pods is sorted by ordinal.
	pods []*workload.Pod
	// shared means that a snapshot has that slice, so that the next change has to copy it. Snapshots set it under the
	// Cache's read lock.
	shared atomic.Bool
	sorts  []podSort
}

// podSort counts the pods that are Like its example. The example itself may be gone.
type podSort struct {
	example *workload.Pod
	count   int
}

func siblingsOf(pods []*workload.Pod) *siblings {
	s := &siblings{pods: slices.SortedFunc(slices.Values(pods), workload.ByOrdinal)}
	for _, pod := range pods {
		s.count(pod, 1)
	}
	return s
}

// isSibling reports whether there is a pod, and a StatefulSet has made it.
func isSibling(pod *workload.Pod) bool { return pod != nil && (pod.Owner != "" || pod.Orphan) }

// share returns the pods in a slice that no later change affects.
func (s *siblings) share() []*workload.Pod {
	s.shared.Store(true)
	return slices.Clip(s.pods)
}

// replace puts one pod in the place of another. Either may be nil.
func (s *siblings) replace(old, pod *workload.Pod) {
	if s.shared.Swap(false) {
		s.pods = slices.Clone(s.pods)
	}
	if at := slices.Index(s.pods, old); at >= 0 {
		s.pods = slices.Delete(s.pods, at, at+1)
		s.count(old, -1)
	}
	if isSibling(pod) {
		at, _ := slices.BinarySearchFunc(s.pods, pod, workload.ByOrdinal)
		s.pods = slices.Insert(s.pods, at, pod)
		s.count(pod, 1)
	}
}

// maxSorts bounds the search for a pod's sort. Where each pod has a label of its own, none is like another.
const maxSorts = 8

// count changes the number of pods of one sort. Beyond maxSorts it gives up, until the pods are listed again.
func (s *siblings) count(pod *workload.Pod, change int) {
	if len(s.sorts) > maxSorts {
		return
	}
	i := slices.IndexFunc(s.sorts, func(sort podSort) bool { return sort.example.Like(pod) })
	if i < 0 {
		i, s.sorts = len(s.sorts), append(s.sorts, podSort{example: pod})
	}
	s.sorts[i].example = pod
	s.sorts[i].count += change
	if s.sorts[i].count == 0 {
		s.sorts = slices.Delete(s.sorts, i, i+1)
	}
}

// examples returns some pods, such that each of the siblings is Like one of them, and the reverse.
func (s *siblings) examples() (pods []*workload.Pod) {
	if len(s.sorts) > maxSorts {
		return s.pods
	}
	for _, sort := range s.sorts {
		pods = append(pods, sort.example)
	}
	return pods
}
