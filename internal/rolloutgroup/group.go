package rolloutgroup

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Group is a RolloutGroup, parsed. It is never changed, and can be shared between goroutines.
type Group struct {
	Namespace, Name string
	UID             types.UID
	ResourceVersion string
	Generation      int64
	Created         time.Time
	// GuardsDeletes means that direct deletes of pods are decided as evictions are.
	GuardsDeletes bool
	// Warnings are about labels that are misspelt or misplaced.
	Warnings []string
	Status   Status

	*Rules
}

// Rules is what the spec of a RolloutGroup asks for.
type Rules struct {
	// Selector is nil if only the label rollout-group puts workloads in the group.
	Selector    labels.Selector
	Defaults    workload.Defaults
	TopologyKey string
	Quorum      bool
	// Each check is nil unless it is set and valid.
	SafeToStop, CaughtUp, IsLeader, StepDown *Check
	// Digest identifies the namespace, the name and the whole spec.
	Digest [sha256.Size]byte
	// Err names each field that is wrong. The other fields of Rules then hold as much as could be read.
	Err error
}

// Decode parses a whole object, given as JSON. A mistake in the object is in the result's Err.
func Decode(text []byte) *Group {
	var object Object
	err := json.Unmarshal(text, &object) // It skips a field of the wrong type, and reads the rest.
	g := Parse(&object)
	if mismatch, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		g.Err = fmt.Errorf("%s: a %s is not allowed here; check the field's type with kubectl explain",
			display.Printable(mismatch.Field), display.Truncate(mismatch.Value))
	} else if err != nil {
		g.Err = fmt.Errorf("the object cannot be read: %s", display.Printable(err.Error()))
	}
	return g
}

// Parse is like Decode, for an object that is decoded already.
func Parse(object *Object) *Group {
	var p parser
	spec := &object.Spec
	if len(validation.IsValidLabelValue(object.Name)) > 0 {
		p.reject("metadata.name", "it has to be a valid value of the label %s, of 63 characters at most", settings.KeyGroup)
	}
	rules := &Rules{
		Selector: p.selector(spec.Selector), Defaults: p.defaults(object.Name, spec.Defaults),
		TopologyKey: p.topologyKey(spec.TopologyKey), Quorum: spec.Quorum,
		SafeToStop: p.check(SafeToStop, spec.Checks.SafeToStop), CaughtUp: p.check(CaughtUp, spec.Checks.CaughtUp),
		IsLeader: p.check(IsLeader, spec.Checks.IsLeader), StepDown: p.check(StepDown, spec.Checks.StepDown),
	}
	if spec.Checks.StepDown != nil && spec.Checks.IsLeader == nil {
		p.reject(string(StepDown), "it runs only on a leader; add %s", IsLeader)
	}
	rules.Defaults.GroupBudget = settings.GroupBudget{
		OwnBudget: spec.Quorum || strings.TrimSpace(spec.TopologyKey) != "", Quorum: spec.Quorum,
	}
	text, _ := json.Marshal(spec) // It was decoded from JSON.
	rules.Digest = sha256.Sum256(fmt.Appendf(nil, "%s/%s %s", object.Namespace, object.Name, text))
	for _, check := range rules.Checks() {
		check.Group, check.Digest = object.Name, rules.Digest
	}
	rules.Err = p.err()
	return &Group{
		Namespace: object.Namespace, Name: object.Name, UID: object.UID, ResourceVersion: object.ResourceVersion,
		Generation: object.Generation, Created: object.CreationTimestamp.Time, Status: object.Status, Rules: rules,
		GuardsDeletes: settings.Guards(object.Labels[settings.KeyGuardDeletes]),
		Warnings:      settings.GuardProblems(object.Labels, object.Annotations, true),
	}
}

func (g *Group) String() string { return Kind + " " + g.Name }

// Checks lists the checks that are set.
func (r *Rules) Checks() []*Check {
	return slices.DeleteFunc([]*Check{r.SafeToStop, r.CaughtUp, r.IsLeader, r.StepDown},
		func(c *Check) bool { return c == nil })
}

// OwnBudget reports whether the group is its own disruption budget.
func (r *Rules) OwnBudget() bool { return r.Defaults.OwnBudget }

// GuardsEvictions reports whether the group has a say in evictions. One with a mistake may have been meant to.
func (r *Rules) GuardsEvictions() bool {
	return r.OwnBudget() || r.SafeToStop != nil || r.StepDown != nil || r.Err != nil
}

// parser collects the mistakes in a spec.
type parser struct{ mistakes []string }

// maxMistakes is how many mistakes an error names.
const maxMistakes = 5

func (p *parser) reject(field, format string, args ...any) {
	p.mistakes = append(p.mistakes, field+": "+fmt.Sprintf(format, args...))
}

func (p *parser) err() error {
	if len(p.mistakes) == 0 {
		return nil
	}
	text := strings.Join(p.mistakes[:min(len(p.mistakes), maxMistakes)], ". ")
	if more := len(p.mistakes) - maxMistakes; more > 0 {
		text += ". The spec has " + display.Count(more, "more mistake")
	}
	return errors.New(text)
}

func (p *parser) selector(spec *metav1.LabelSelector) labels.Selector {
	if spec == nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(spec)
	switch {
	case err != nil:
		p.reject("spec.selector", "%s", display.Printable(err.Error()))
	case selector.Empty():
		p.reject("spec.selector", "it is empty; give the workloads' own labels under matchLabels, or remove it")
	default:
		return selector
	}
	return nil
}

func (p *parser) topologyKey(text string) string {
	key := strings.TrimSpace(text)
	if key != "" && len(validation.IsQualifiedName(key)) > 0 {
		p.reject("spec.topologyKey", "%q is not the key of a label; write one such as topology.kubernetes.io/zone",
			display.Truncate(key))
	}
	return key
}

func (p *parser) defaults(name string, spec Defaults) workload.Defaults {
	valid := func(field string, values map[string]string, asLabel bool) map[string]string {
		kept := map[string]string{}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if err := settings.CheckDefault(key, values[key], asLabel); err != nil {
				p.reject(field, "%s %v", display.Printable(key), err)
			} else {
				kept[key] = values[key]
			}
		}
		return kept
	}
	defaults := workload.Defaults{
		Labels:      valid("spec.defaults.labels", spec.Labels, true),
		Annotations: valid("spec.defaults.annotations", spec.Annotations, false),
	}
	defaults.Labels[settings.KeyGroup] = name
	return defaults
}
