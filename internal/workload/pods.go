package workload

import (
	"cmp"
	"slices"
	"sort"
)

// Pods are the pods of one workload, sorted by ordinal.
type Pods []*Pod

// ByOrdinal is the order of Pods.
func ByOrdinal(a, b *Pod) int { return cmp.Compare(a.Ordinal, b.Ordinal) }

func (pods Pods) search(ordinal int) (int, bool) {
	return slices.BinarySearchFunc(pods, ordinal, func(pod *Pod, want int) int { return cmp.Compare(pod.Ordinal, want) })
}

// With returns the pod with that ordinal, or nil.
func (pods Pods) With(ordinal int) *Pod {
	if i, found := pods.search(ordinal); found {
		return pods[i]
	}
	return nil
}

// In returns the pods whose ordinals are in the span.
func (pods Pods) In(span Span) Pods {
	i, _ := pods.search(span.First)
	j, _ := pods.search(max(span.First, span.End))
	return pods[i:j]
}

// Of returns the pods that the ordinals ask for. The caller must not change the result.
func (pods Pods) Of(wanted Ordinals) Pods {
	within := pods.In(Span{wanted.Start, wanted.End()})
	if wanted.Reserved == "" {
		return within
	}
	return slices.DeleteFunc(slices.Clone(within), func(pod *Pod) bool { return wanted.Reserved.Has(pod.Ordinal) })
}

// FirstMissing returns the lowest of the wanted ordinals that has no pod, or their End if all have one.
func (pods Pods) FirstMissing(wanted Ordinals) int {
	existing := pods.Of(wanted)
	return wanted.At(sort.Search(len(existing), func(i int) bool { return existing[i].Ordinal != wanted.At(i) }))
}
