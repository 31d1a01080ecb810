// Package inplace works out whether a change of the pod template can be made to a running pod, and which writes do
// that. It does no I/O.
package inplace

import (
	"cmp"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Change is the difference between two pod templates that differ only in what can change in place.
type Change struct {
	// Values holds the new values, by container.
	Values map[string]workload.Values
	// Resizes means that CPU or memory changes.
	Resizes bool
	// Disrupts means that a container restarts, or may be killed for a lower memory limit.
	Disrupts bool
}

// Compare returns the change from one template to another. Its only error is a workload.NotInPlaceError.
func Compare(from, to *corev1.PodTemplateSpec, allowed settings.InPlace) (Change, error) {
	from, to = withDefaults(from), withDefaults(to)
	if field := otherDifference(from, to); field != "" {
		return Change{}, workload.NotInPlace("the pod template's %s has changed", field)
	}
	change := Change{Values: map[string]workload.Values{}}
	for _, next := range slices.Concat(to.Spec.Containers, to.Spec.InitContainers) {
		old := workload.ContainerNamed(&from.Spec, next.Name)
		changed := difference(workload.ValuesOf(old), workload.ValuesOf(&next))
		for _, field := range slices.Sorted(maps.Keys(changed)) {
			if err := checkField(&to.Spec, &next, field, allowed); err != nil {
				return Change{}, err
			}
			change.Resizes = change.Resizes || field != workload.FieldImage
		}
		if len(changed) > 0 {
			change.Values[next.Name] = changed
			change.Disrupts = change.Disrupts || restarts(&next, changed) || lowersMemoryLimit(old, &next)
		}
	}
	if before, after := qosClass(&from.Spec), qosClass(&to.Spec); before != after {
		return Change{}, workload.NotInPlace("the pods' QoS class changes from %s to %s", before, after)
	}
	return change, nil
}

// withDefaults returns a copy in which a missing request is the limit, as it is in a pod.
func withDefaults(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	for c := range containersOf(&template.Spec) {
		requests := corev1.ResourceList{}
		maps.Copy(requests, c.Resources.Limits)
		maps.Copy(requests, c.Resources.Requests)
		c.Resources.Requests = requests
	}
	return template
}

func containersOf(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
			for i := range containers {
				if !yield(&containers[i]) {
					return
				}
			}
		}
	}
}

// difference returns the values of next that old does not have. A value that was removed is "".
func difference(old, next workload.Values) workload.Values {
	changed := workload.Values{}
	for _, field := range slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next)) {
		if old[field] != next[field] {
			changed[field] = next[field]
		}
	}
	return changed
}

// otherDifference names the first field that differs, apart from images, CPU and memory. It returns "" if none does.
func otherDifference(from, to *corev1.PodTemplateSpec) string {
	from, to = from.DeepCopy(), to.DeepCopy()
	for _, spec := range []*corev1.PodSpec{&from.Spec, &to.Spec} {
		for c := range containersOf(spec) {
			c.Image = ""
			for _, name := range workload.Resizable {
				delete(c.Resources.Requests, name)
				delete(c.Resources.Limits, name)
			}
		}
	}
	field := firstDifference(reflect.ValueOf(*from), reflect.ValueOf(*to), "")
	return strings.TrimPrefix(field, ".")
}

// firstDifference returns the path to a difference. It descends no further than to the fields of a container.
func firstDifference(a, b reflect.Value, path string) string {
	if equality.Semantic.DeepEqual(a.Interface(), b.Interface()) {
		return ""
	}
	switch typed := a.Interface().(type) {
	case []corev1.Container:
		for i := 0; i < a.Len() && a.Len() == b.Len(); i++ {
			if field := firstDifference(a.Index(i), b.Index(i), path+"["+typed[i].Name+"]"); field != "" {
				return field
			}
		}
	case corev1.PodTemplateSpec, metav1.ObjectMeta, corev1.PodSpec, corev1.Container:
		for i := range a.NumField() {
			name, _, _ := strings.Cut(a.Type().Field(i).Tag.Get("json"), ",")
			if field := firstDifference(a.Field(i), b.Field(i), path+"."+name); field != "" {
				return field
			}
		}
	}
	return path
}

// checkField returns why a field of a container cannot take its value in place, or nil.
func checkField(spec *corev1.PodSpec, c *corev1.Container, field string, allowed settings.InPlace) error {
	isImage := field == workload.FieldImage
	switch {
	case isInit(spec, c.Name) && ptr.Deref(c.RestartPolicy, "") != corev1.ContainerRestartPolicyAlways:
		return workload.NotInPlace("init container %s has changed, and runs only in a new pod", c.Name)
	case (isImage && !allowed.Images()) || (!isImage && !allowed.Resources()):
		return workload.NotInPlace("%s of container %s has changed, and the annotation %s allows only %s",
			field, c.Name, settings.KeyInPlace, allowed)
	case workload.ValuesOf(c)[field] == "":
		return workload.NotInPlace("%s of container %s is removed, which Kubernetes does not do in place", field, c.Name)
	case !isImage && readsOwnResources(spec, c.Name, field):
		return workload.NotInPlace("the pod reads %s of container %s through a resourceFieldRef, and a running "+
			"program would keep the old value", field, c.Name)
	}
	return nil
}

func isInit(spec *corev1.PodSpec, name string) bool {
	return slices.ContainsFunc(spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
}

// readsOwnResources reports whether the downward API gives any container the value of a request or a limit.
func readsOwnResources(spec *corev1.PodSpec, container, field string) bool {
	refers := func(ref *corev1.ResourceFieldSelector, reader string) bool {
		return ref != nil && ref.Resource == field && cmp.Or(ref.ContainerName, reader) == container
	}
	for c := range containersOf(spec) {
		for _, env := range c.Env {
			if env.ValueFrom != nil && refers(env.ValueFrom.ResourceFieldRef, c.Name) {
				return true
			}
		}
	}
	var files []corev1.DownwardAPIVolumeFile
	for _, volume := range spec.Volumes {
		files = append(files, ptr.Deref(volume.DownwardAPI, corev1.DownwardAPIVolumeSource{}).Items...)
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			files = append(files, ptr.Deref(source.DownwardAPI, corev1.DownwardAPIProjection{}).Items...)
		}
	}
	return slices.ContainsFunc(files, func(f corev1.DownwardAPIVolumeFile) bool { return refers(f.ResourceFieldRef, "") })
}

// restarts reports whether the kubelet restarts a container when those of its values change.
func restarts(c *corev1.Container, changed workload.Values) bool {
	has := func(field string) bool { return changed[field] != "" }
	return has(workload.FieldImage) || slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
		return p.RestartPolicy == corev1.RestartContainer &&
			(has(workload.ResourceField(workload.Requests, p.ResourceName)) ||
				has(workload.ResourceField(workload.Limits, p.ResourceName)))
	})
}

// lowersMemoryLimit also counts a first limit, which may be below what the container uses.
func lowersMemoryLimit(old, next *corev1.Container) bool {
	before, after := old.Resources.Limits.Memory(), next.Resources.Limits.Memory()
	return !after.IsZero() && (before.IsZero() || after.Cmp(*before) < 0)
}

// qosClass follows https://kubernetes.io/docs/concepts/workloads/pods/pod-qos/.
func qosClass(spec *corev1.PodSpec) corev1.PodQOSClass {
	guaranteed, asks := true, false
	for c := range containersOf(spec) {
		for _, name := range workload.Resizable {
			request, limit := c.Resources.Requests[name], c.Resources.Limits[name]
			guaranteed = guaranteed && !limit.IsZero() && limit.Equal(request)
			asks = asks || !request.IsZero() || !limit.IsZero()
		}
	}
	switch {
	case guaranteed:
		return corev1.PodQOSGuaranteed
	case asks:
		return corev1.PodQOSBurstable
	}
	return corev1.PodQOSBestEffort
}
