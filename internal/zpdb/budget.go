// Package zpdb parses and validates a ZoneAwarePodDisruptionBudget. The package budget applies it.
package zpdb

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Kind is the name of the custom resource.
const Kind = "ZoneAwarePodDisruptionBudget"

// Resource is where the API server keeps budgets.
var Resource = schema.GroupVersionResource{
	Group: "rollout-operator.grafana.com", Version: "v1", Resource: "zoneawarepoddisruptionbudgets",
}

const maxRegexLength = 1024

// Spec is the spec of a ZoneAwarePodDisruptionBudget.
type Spec struct {
	Selector                 *Selector `json:"selector"`
	MaxUnavailable           *int      `json:"maxUnavailable"`
	MaxUnavailablePercentage *int      `json:"maxUnavailablePercentage"`
	PodNamePartitionRegex    string    `json:"podNamePartitionRegex"`
	PodNameRegexGroup        *int      `json:"podNameRegexGroup"`
	CrossZoneEvictionDelay   string    `json:"crossZoneEvictionDelay"`
}

// Selector picks pods and StatefulSets, each by its own labels.
type Selector struct {
	MatchLabels map[string]string `json:"matchLabels"`
}

// Budget is a valid ZoneAwarePodDisruptionBudget.
type Budget struct {
	Name     string
	Selector workload.Labels
	// GuardsDeletes means that the budget applies to direct deletes of pods too.
	GuardsDeletes bool
	// Warnings are about labels that are misspelt or misplaced.
	Warnings []string

	limit          settings.Amount
	partitions     *regexp.Regexp // nil in zone mode
	capture        int
	CrossZoneDelay time.Duration
}

// Decode validates a whole object, given as JSON.
func Decode(text []byte) (*Budget, error) {
	var object struct {
		Metadata struct {
			Name        string            `json:"name"`
			Labels      map[string]string `json:"labels"`
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
		Spec *Spec `json:"spec"`
	}
	err := json.Unmarshal(text, &object)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s: a %s is not allowed here; check the field's type with kubectl explain",
			display.Printable(mismatch.Field), display.Truncate(mismatch.Value))
	}
	if err != nil {
		return nil, fmt.Errorf("the object is not JSON: %w", err)
	}
	b, err := Parse(object.Metadata.Name, object.Spec)
	if err == nil {
		b.GuardsDeletes = settings.Guards(object.Metadata.Labels[settings.KeyGuardDeletes])
		b.Warnings = settings.GuardProblems(object.Metadata.Labels, object.Metadata.Annotations, true)
	}
	return b, err
}

// Parse validates a spec. The error names the field and the fix.
func Parse(name string, spec *Spec) (*Budget, error) {
	if spec == nil {
		return nil, errors.New("spec is missing; give at least spec.selector.matchLabels")
	}
	if spec.Selector == nil || spec.Selector.MatchLabels == nil {
		return nil, errors.New("spec.selector.matchLabels is missing; " +
			"give the labels that the pods and their StatefulSets share")
	}
	b := &Budget{Name: name, Selector: workload.LabelsOf(spec.Selector.MatchLabels), limit: settings.Amount{Value: 1}}
	for _, parse := range []func(*Spec) error{b.parseLimit, b.parsePartitions, b.parseDelay} {
		if err := parse(spec); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (b *Budget) parseLimit(spec *Spec) error {
	count, percent := spec.MaxUnavailable, spec.MaxUnavailablePercentage
	switch {
	case count != nil && percent != nil:
		return errors.New("spec.maxUnavailable and spec.maxUnavailablePercentage are both set; keep one")
	case count != nil && *count < 0:
		return fmt.Errorf("spec.maxUnavailable: %d is negative; write 0 or more", *count)
	case count != nil:
		b.limit = settings.Amount{Value: *count}
	case percent != nil && (*percent < 0 || *percent > 100):
		return fmt.Errorf("spec.maxUnavailablePercentage: %d is out of range; write 0 to 100", *percent)
	case percent != nil:
		b.limit = settings.Amount{Value: *percent, Percent: *percent > 0}
	}
	return nil
}

func (b *Budget) parsePartitions(spec *Spec) error {
	pattern := strings.TrimSpace(spec.PodNamePartitionRegex)
	if pattern == "" {
		return nil
	}
	if b.limit.Percent {
		return errors.New("spec.maxUnavailablePercentage does not apply to partitions; " +
			"use spec.maxUnavailable with spec.podNamePartitionRegex")
	}
	if len(pattern) > maxRegexLength {
		return fmt.Errorf("spec.podNamePartitionRegex is longer than %d bytes; shorten it", maxRegexLength)
	}
	partitions, err := regexp.Compile("^" + pattern + "$")
	if err != nil {
		return fmt.Errorf("spec.podNamePartitionRegex: %q is not an RE2 expression: %s",
			display.Truncate(pattern), display.Printable(err.Error()))
	}
	captures, chosen := partitions.NumSubexp(), spec.PodNameRegexGroup
	switch {
	case captures == 0:
		return fmt.Errorf("spec.podNamePartitionRegex: %q has no capture group; "+
			"put the partition's part of the name in parentheses", display.Truncate(pattern))
	case chosen == nil && captures > 1:
		return fmt.Errorf("spec.podNameRegexGroup is missing; say which of the %d capture groups is the partition", captures)
	case chosen == nil:
		b.capture = 1
	case *chosen < 1 || *chosen > captures:
		return fmt.Errorf("spec.podNameRegexGroup: %d is out of range; spec.podNamePartitionRegex has %s",
			*chosen, display.Count(captures, "capture group"))
	default:
		b.capture = *chosen
	}
	b.partitions = partitions
	return nil
}

func (b *Budget) parseDelay(spec *Spec) (err error) {
	text := strings.TrimSpace(spec.CrossZoneEvictionDelay)
	if text == "" {
		return nil
	}
	b.CrossZoneDelay, err = time.ParseDuration(text)
	if err != nil || b.CrossZoneDelay < 0 {
		return fmt.Errorf("spec.crossZoneEvictionDelay: %q is not a duration; write one such as 90s, 20m or 1h",
			display.Truncate(text))
	}
	if b.CrossZoneDelay > 0 && b.partitions == nil {
		return errors.New("spec.crossZoneEvictionDelay applies to partitions only; " +
			"set spec.podNamePartitionRegex, or remove the delay")
	}
	return nil
}

func (b *Budget) String() string { return Kind + " " + b.Name }

// Allowance is how many pods may be down at once in a zone, or in a data partition.
func (b *Budget) Allowance(z *workload.Workload) int {
	size := min(z.Replicas, z.StatusReplicas)
	if b.limit.Percent && size == 0 {
		return 0
	}
	return b.limit.Of(size)
}

// PartitionOf returns the data partition of the pod with that name, or "" if it belongs to none.
func (b *Budget) PartitionOf(pod string) string {
	if match := b.partitions.FindStringSubmatch(workload.WithoutCluster(pod)); match != nil {
		return match[b.capture]
	}
	return ""
}

// ByPartition reports whether the budget counts the copies of each data partition, and not the pods of each zone.
func (b *Budget) ByPartition() bool { return b.partitions != nil }

// Covers reports whether the budget selects the workload.
func (b *Budget) Covers(w *workload.Workload) bool { return b.Selector.Selects(w.Labels) }

// Invalid is a stored budget that does not parse.
type Invalid struct {
	Name string
	Err  error
}
