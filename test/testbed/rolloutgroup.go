package testbed

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

// RolloutGroups is spelt out here, as is GroupStatus, so that the tests notice if the operator's names change.
var RolloutGroups = schema.GroupVersionResource{Group: "echelon.dev", Version: "v1", Resource: "rolloutgroups"}

// RolloutGroup is an object of that kind, as one user reaches it.
type RolloutGroup struct {
	Name string
	API  dynamic.ResourceInterface
	n    *Namespace
}

// GroupStatus is the status of a RolloutGroup.
type GroupStatus struct {
	ObservedGeneration       int64
	State                    string
	Replicas, Ready, Updated int
	Zones                    []struct {
		Name, Revision           string
		Replicas, Ready, Updated int
	}
	History []struct {
		Summary      string
		Began, Ended *metav1.Time
		Revisions    []struct{ Zone, From, To string }
	}
	Conditions []metav1.Condition
}

// Is reports whether a condition is True.
func (s GroupStatus) Is(condition string) bool {
	return meta.IsStatusConditionTrue(s.Conditions, condition)
}

// RolloutGroup names an object without creating it.
func (n *Namespace) RolloutGroup(name string) *RolloutGroup {
	return &RolloutGroup{Name: name, API: n.Dynamic.Resource(RolloutGroups).Namespace(n.Name), n: n}
}

// As returns the same object for a user who has only the permissions that the test has granted.
func (g *RolloutGroup) As(user string) *RolloutGroup {
	config := rest.CopyConfig(g.n.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user}
	api := dynamic.NewForConfigOrDie(config).Resource(RolloutGroups).Namespace(g.n.Name)
	return &RolloutGroup{Name: g.Name, API: api, n: g.n}
}

// TryCreate stores the object, whose spec is YAML. Unless that has a selector, it selects the label app: <name>.
func (g *RolloutGroup) TryCreate(spec string, dryRun ...string) error {
	g.n.T.Helper()
	fields := JSON{"selector": Nested("matchLabels.app", g.Name)}
	require.NoError(g.n.T, yaml.Unmarshal([]byte(spec), &fields))
	object := &unstructured.Unstructured{Object: JSON{"spec": fields}}
	object.SetGroupVersionKind(RolloutGroups.GroupVersion().WithKind("RolloutGroup"))
	object.SetName(g.Name)
	options := metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict}
	_, err := g.API.Create(g.n.T.Context(), object, options)
	return err
}

// Create is TryCreate for a spec that must be admitted.
func (g *RolloutGroup) Create(spec string) *RolloutGroup {
	g.n.T.Helper()
	require.NoError(g.n.T, g.TryCreate(spec))
	return g
}

// Patch sends a merge patch.
func (g *RolloutGroup) Patch(patch JSON, subresource ...string) error {
	_, err := g.API.Patch(g.n.T.Context(), g.Name, types.MergePatchType, marshal(g.n.T, patch),
		metav1.PatchOptions{}, subresource...)
	return err
}

// Get reads the object.
func (g *RolloutGroup) Get() *unstructured.Unstructured {
	g.n.T.Helper()
	object, err := g.API.Get(g.n.T.Context(), g.Name, metav1.GetOptions{})
	require.NoError(g.n.T, err)
	return object
}

// Await returns the first status that describes the present spec and meets the condition.
func (g *RolloutGroup) Await(what string, holds func(GroupStatus) bool) GroupStatus {
	t := g.n.T
	t.Helper()
	var object *unstructured.Unstructured
	var typed struct{ Status GroupStatus }
	met := false
	defer func() {
		if !met && object != nil {
			t.Logf("the last status of %s: %s", g.Name, marshal(t, JSON{"status": object.Object["status"]}))
		}
	}()
	Await(t, "the RolloutGroup "+g.Name+" "+what, func() bool {
		object, typed.Status = g.Get(), GroupStatus{}
		require.NoError(t, json.Unmarshal(marshal(t, object.Object), &typed))
		met = typed.Status.ObservedGeneration == object.GetGeneration() && holds(typed.Status)
		return met
	})
	return typed.Status
}

// AwaitReady waits for the condition Ready.
func (g *RolloutGroup) AwaitReady() GroupStatus {
	g.n.T.Helper()
	return g.Await("is Ready", func(s GroupStatus) bool { return s.Is("Ready") })
}

// AwaitCause waits until the group is not Ready, and the reason and the message of that condition have all the parts.
func (g *RolloutGroup) AwaitCause(parts ...string) GroupStatus {
	g.n.T.Helper()
	return g.Await(fmt.Sprintf("is not Ready because of %q", parts), func(s GroupStatus) bool {
		ready := meta.FindStatusCondition(s.Conditions, "Ready")
		return ready != nil && !s.Is("Ready") && !slices.ContainsFunc(parts, func(part string) bool {
			return !strings.Contains(ready.Reason+": "+ready.Message, part)
		})
	})
}
