package inplace

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Target is the revision that a pod is to get.
type Target struct {
	Revision string
	// From is the template of the revision in the pod's label, and To is that of Revision.
	From, To *corev1.PodTemplateSpec
	Allowed  settings.InPlace
}

// Step is the next writes of an update. The record and the images go in one patch of the pod, so that the pod counts as
// down from that moment. A resize can only follow in a write of its own.
type Step struct {
	Record            workload.UpdateRecord
	Images, Resources Spec
}

// Spec is the part of a strategic merge patch that changes containers.
type Spec struct {
	Containers     []Container `json:"containers,omitempty"`
	InitContainers []Container `json:"initContainers,omitempty"`
}

// Container is part of a Spec.
type Container struct {
	Name      string                      `json:"name"`
	Image     string                      `json:"image,omitempty"`
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// IsZero reports whether the patch changes no container.
func (s Spec) IsZero() bool { return len(s.Containers)+len(s.InitContainers) == 0 }

func (s *Spec) add(pod *corev1.Pod, c Container) {
	if isInit(&pod.Spec, c.Name) {
		s.InitContainers = append(s.InitContainers, c)
	} else {
		s.Containers = append(s.Containers, c)
	}
}

// NextStep returns the writes that take a pod towards the target. It changes only the fields in which the two templates
// differ, and those that an unfinished update has changed, so that what a webhook or an autoscaler has set stays. Its
// only error is a workload.NotInPlaceError.
//
// Images change only when no resize is left to make. If both were sent at once, a restart for the one could be taken
// for the restart for the other.
func NextStep(pod *corev1.Pod, target Target, now time.Time) (Step, error) {
	change, err := Compare(target.From, target.To, target.Allowed)
	if err != nil {
		return Step{}, err
	}
	earlier := cmp.Or(workload.UpdateOf(pod), &workload.Update{})
	step := Step{Record: workload.UpdateRecord{
		Pod: pod.UID, Revision: target.Revision, Since: now.UTC().Truncate(time.Second), Last: true,
		Values: map[string]workload.Values{}, Restarts: map[string]string{}, Disrupts: earlier.TakesDown(),
	}}
	if earlier.Revision == target.Revision && !earlier.Finished {
		step.Record.Since = earlier.Since // A step that has to be sent again gets no more time.
	}
	var goals []goal
	for c := range containersOf(&withDefaults(target.To).Spec) {
		g, err := goalOf(pod, target, c, change.Values[c.Name], earlier.Values[c.Name])
		if err != nil {
			return Step{}, err
		}
		if len(g.values) > 0 {
			goals = append(goals, g)
		}
	}
	resizes := slices.ContainsFunc(goals, goal.resizes) || (earlier.UnderWay() && !earlier.InForce)
	for _, g := range goals {
		if resizes {
			step.resize(pod, g)
		} else {
			step.changeImage(pod, g)
		}
	}
	return step, nil
}

// goal is what one container of a pod has to become.
type goal struct {
	// actual is the container in the pod, and wanted is the one in the new template.
	actual, wanted *corev1.Container
	// values holds the fields that the update sets, and lacking those of them that the pod does not have yet.
	values, lacking workload.Values
}

func goalOf(pod *corev1.Pod, target Target, wanted *corev1.Container, changed, earlier workload.Values) (goal, error) {
	g := goal{workload.ContainerNamed(&pod.Spec, wanted.Name), wanted, workload.Values{}, workload.Values{}}
	for _, field := range slices.AppendSeq(slices.Sorted(maps.Keys(changed)), maps.Keys(earlier)) {
		if g.actual == nil {
			return g, workload.NotInPlace("the pod has no container %s", wanted.Name)
		}
		g.values[field] = workload.ValuesOf(wanted)[field]
		if workload.ValuesOf(g.actual)[field] == g.values[field] {
			continue
		}
		if err := checkField(&target.To.Spec, wanted, field, target.Allowed); err != nil {
			return g, err
		}
		g.lacking[field] = g.values[field]
	}
	if g.lacking[workload.FieldImage] != "" {
		expected := cmp.Or(earlier[workload.FieldImage], workload.ContainerNamed(&target.From.Spec, wanted.Name).Image)
		if g.actual.Image != expected {
			return g, workload.NotInPlace("container %s runs %s, and not the image of its template, as happens when a "+
				"webhook rewrites the images of new pods", wanted.Name, display.Truncate(g.actual.Image))
		}
	}
	return g, nil
}

func (g goal) resizes() bool {
	return len(g.lacking) > 1 || (len(g.lacking) == 1 && g.lacking[workload.FieldImage] == "")
}

func (step *Step) resize(pod *corev1.Pod, g goal) {
	if g.lacking[workload.FieldImage] != "" {
		step.Record.Last = false
		g.values[workload.FieldImage] = g.actual.Image
		delete(g.lacking, workload.FieldImage)
	}
	step.note(pod, g)
	if len(g.lacking) == 0 {
		return
	}
	lacking := func(list string, amounts corev1.ResourceList) corev1.ResourceList {
		amounts = maps.Clone(amounts)
		maps.DeleteFunc(amounts, func(name corev1.ResourceName, _ resource.Quantity) bool {
			return g.lacking[workload.ResourceField(list, name)] == ""
		})
		return amounts
	}
	resources := corev1.ResourceRequirements{
		Requests: lacking(workload.Requests, g.wanted.Resources.Requests),
		Limits:   lacking(workload.Limits, g.wanted.Resources.Limits),
	}
	step.Resources.add(pod, Container{Name: g.wanted.Name, Resources: resources})
	step.Record.Disrupts = step.Record.Disrupts || lowersMemoryLimit(g.actual, &corev1.Container{Resources: resources})
}

func (step *Step) changeImage(pod *corev1.Pod, g goal) {
	step.note(pod, g)
	if len(g.lacking) > 0 {
		step.Images.add(pod, Container{Name: g.wanted.Name, Image: g.wanted.Image})
	}
}

// note records a container's values, and its identity if it will restart. The pod's own resize policy decides on that,
// since a webhook may have added one.
func (step *Step) note(pod *corev1.Pod, g goal) {
	step.Record.Values[g.wanted.Name] = g.values
	if restarts(g.actual, g.lacking) {
		step.Record.Restarts[g.wanted.Name] = workload.IdentityOf(workload.StatusNamed(pod, g.wanted.Name))
		step.Record.Disrupts = true
	}
}
