package simulation

import (
	"context"
	"maps"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"

	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
)

const (
	topologyKey = "topology.kubernetes.io/zone"
	// checkTimeout is the timeout of every check.
	checkTimeout = 5 * time.Second
)

// createRolloutGroup selects the StatefulSets by a label of their own, and moves their settings to the group's
// defaults. They keep only what cannot be a default.
func (w *world) createRolloutGroup() {
	var defaults rolloutgroup.Defaults
	for _, z := range w.zones {
		defaults = rolloutgroup.Defaults{Labels: maps.Clone(z.set.labels), Annotations: z.set.annotations}
		z.set.labels, z.set.annotations = zoneSettings{"app": "store"}, zoneSettings{}
		z.set.labels.set(settings.KeyNoDelete, "true", w.guardDeletes)
	}
	for _, key := range []string{"app", settings.KeyGroup, settings.KeyNoDelete} {
		delete(defaults.Labels, key)
	}
	labels := zoneSettings{}
	labels.set(settings.KeyGuardDeletes, "true", w.guardDeletes)
	w.groupObject = rolloutgroup.Object{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: w.zones[0].group, UID: "group", Generation: 1,
			ResourceVersion: strconv.Itoa(w.nextVersion()), Labels: labels,
		},
		Spec: w.groupSpec(defaults),
	}
	if err := w.parsedGroup().Err; err != nil {
		panic(err)
	}
}

// groupSpec leaves out the field that the history goes without.
func (w *world) groupSpec(defaults rolloutgroup.Defaults) rolloutgroup.Spec {
	check := func(wanted bool, from askedOf, field Safeguard) *rolloutgroup.CheckSpec {
		if !wanted || w.without == field {
			return nil
		}
		return &rolloutgroup.CheckSpec{
			HTTP: &rolloutgroup.HTTP{Port: intstr.FromInt32(80)}, From: string(from), Timeout: checkTimeout.String(),
		}
	}
	spec := rolloutgroup.Spec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "store"}},
		Defaults: defaults, Quorum: w.quorum && w.without != QuorumField,
		Checks: rolloutgroup.CheckSpecs{
			SafeToStop: check(w.safeToStop != "", w.safeToStop, SafeToStopField),
			CaughtUp:   check(w.caughtUp != "", w.caughtUp, CaughtUpField),
			IsLeader:   check(w.isLeader, "", IsLeaderField),
			StepDown:   check(w.stepDown && w.without != IsLeaderField, "", StepDownField),
		},
	}
	if w.topology {
		spec.TopologyKey = topologyKey
	}
	return spec
}

func (w *world) parsedGroup() *rolloutgroup.Group { return rolloutgroup.Parse(new(w.groupObject)) }

func (proc *process) listRolloutGroups() func() {
	g := proc.w.parsedGroup()
	return func() { proc.cache.ReplaceRolloutGroups(namespace, []*rolloutgroup.Group{g}) }
}

// groupClient serves the writes of the RolloutGroup's status.
type groupClient struct {
	dynamic.ResourceInterface
	proc *process
}

func (c groupClient) Resource(schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return c
}

func (c groupClient) Namespace(string) dynamic.ResourceInterface { return c }

func (c groupClient) UpdateStatus(
	ctx context.Context, object *unstructured.Unstructured, _ metav1.UpdateOptions,
) (*unstructured.Unstructured, error) {
	var written rolloutgroup.Object
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &written); err != nil {
		return nil, err
	}
	proc, w := c.proc, c.proc.w
	viewFrom := proc.queue.state(w.zones[0].key()).viewFrom
	return request(ctx, proc, apiWrite, "update status", written.Name, func(*call) (*unstructured.Unstructured, error) {
		if written.ResourceVersion != w.groupObject.ResourceVersion {
			return nil, errConflict
		}
		w.storeGroupStatus(proc, written.Status, viewFrom)
		stored := &unstructured.Unstructured{}
		stored.SetResourceVersion(w.groupObject.ResourceVersion)
		return stored, nil
	})
}

func (w *world) storeGroupStatus(by *process, status rolloutgroup.Status, viewFrom time.Time) {
	w.groupObject.Status, w.groupObject.ResourceVersion = status, strconv.Itoa(w.nextVersion())
	for _, condition := range status.Conditions {
		if condition.Status == metav1.ConditionTrue {
			w.tally["writes the condition "+condition.Type]++
			w.noteDetail(by.name, "writes the condition", condition.Type, condition.Reason+": "+condition.Message)
		}
	}
	w.checkReady(viewFrom)
	for _, proc := range w.processes {
		g := w.parsedGroup()
		proc.watches.groups.send(func() { proc.cache.PutRolloutGroup(g) })
	}
}
