package workload

import (
	"cmp"
	"strconv"
	"strings"

	"echelon.dev/echelon/internal/display"
)

// PodName is the name of the pod with that ordinal. For an unnumbered workload it only stands for some pod of it.
func (w *Workload) PodName(ordinal int) string {
	if w.Unnumbered {
		return w.ObjectName() + "-*"
	}
	return w.ObjectName() + "-" + strconv.Itoa(ordinal)
}

// Host is the DNS name of the pod with that ordinal.
func (w *Workload) Host(ordinal int, clusterDomain string) string {
	return strings.Join([]string{w.PodName(ordinal), w.Service, w.Namespace, "svc", clusterDomain}, ".")
}

// ClaimNames names the PersistentVolumeClaims that the templates make for the pod with that ordinal.
func (w *Workload) ClaimNames(ordinal int) (names []string) {
	for _, template := range w.ClaimTemplates {
		names = append(names, template+"-"+w.PodName(ordinal))
	}
	return names
}

// NameOf returns the name of the workload that a pod is named after, or "".
func NameOf(pod string) string {
	name, _ := splitPodName(pod)
	return name
}

// Names reports whether a pod's name is one that the workload gives. Workloads of two kinds can give the same names.
func (w *Workload) Names(pod string) bool { return !w.Unnumbered && NameOf(pod) == w.ObjectName() }

// Qualifier is what a record has to hold beside the name of one of the workload's pods, so that ZoneOf finds the zone.
func (w *Workload) Qualifier() string {
	if w.Name == w.ObjectName() {
		return ""
	}
	return w.Name
}

// ZoneOf names the zone of a pod in a record.
func ZoneOf(pod, qualifier string) string { return cmp.Or(qualifier, NameOf(pod)) }

// OrdinalOf returns the ordinal in a pod's name, or 0.
func OrdinalOf(pod string) int {
	_, ordinal := splitPodName(pod)
	return ordinal
}

func splitPodName(pod string) (workload string, ordinal int) {
	dash := strings.LastIndexByte(pod, '-')
	ordinal, err := strconv.Atoi(pod[dash+1:])
	if dash < 1 || err != nil {
		return "", 0
	}
	return pod[:dash], ordinal
}

// DescribePods names pods for a message. The ordinals must be in ascending order.
func (w *Workload) DescribePods(ordinals []int) string {
	first, last := ordinals[0], ordinals[len(ordinals)-1]
	switch {
	case first == last:
		return "pod " + w.PodName(first)
	case last-first+1 == len(ordinals):
		return "pods " + w.PodName(first) + " to " + w.PodName(last)
	}
	return display.Count(len(ordinals), "pod") + " from " + w.PodName(first) + " to " + w.PodName(last)
}
