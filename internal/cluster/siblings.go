package cluster

import (
	"slices"

	"echelon.dev/echelon/internal/workload"
)

// siblings holds the pods whose names point to one object. It also keeps one example of each sort of pod among them,
// so that a snapshot can find their owners and budgets without looking at thousands of pods.
type siblings struct {
	// pods is sorted by ordinal. A change replaces the slice, because snapshots share it.
	pods  []*workload.Pod
	sorts []podSort
}

// podSort counts the pods that are Like its example. The example itself may be gone.
type podSort struct {
	example *workload.Pod
	count   int
}

func siblingsOf(pods []*workload.Pod) (s siblings) {
	s.pods = slices.SortedFunc(slices.Values(pods), workload.ByOrdinal)
	for _, pod := range pods {
		s.count(pod, 1)
	}
	return s
}

func (s *siblings) add(pod *workload.Pod) {
	at, _ := slices.BinarySearchFunc(s.pods, pod, workload.ByOrdinal)
	s.pods = slices.Concat(s.pods[:at], []*workload.Pod{pod}, s.pods[at:])
	s.count(pod, 1)
}

func (s *siblings) remove(pod *workload.Pod) {
	if at := slices.Index(s.pods, pod); at >= 0 {
		s.pods = slices.Concat(s.pods[:at], s.pods[at+1:])
		s.count(pod, -1)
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
func (s siblings) examples() (pods []*workload.Pod) {
	if len(s.sorts) > maxSorts {
		return s.pods
	}
	for _, sort := range s.sorts {
		pods = append(pods, sort.example)
	}
	return pods
}
