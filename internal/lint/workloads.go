package lint

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/adapters"
)

// This file finds the zones of other kinds than the StatefulSet. From there on, the checks treat all zones alike.

// mayBeWorkload rules out the kinds that are known to run no pods.
func mayBeWorkload(kind schema.GroupKind) bool {
	return kind == kindDeployment || (!slices.Contains(checkedKinds, kind) &&
		(kind.Group == kindSet.Group || (strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io"))))
}

// workloadKinds returns the kinds that the user or one of the namespace's operators names.
func (l *Linter) workloadKinds(n *namespace) []string {
	kinds := slices.Clone(l.Workloads)
	for _, o := range l.deployedFor(n) {
		kinds = append(kinds, o.flags.Workloads...)
	}
	return slices.Compact(slices.Sorted(slices.Values(kinds)))
}

func (s statefulSet) isOfKind(kinds []string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return s.IsNamed(kind + "/" + s.ObjectName()) })
}

func (s statefulSet) native() bool { return s.Resource() == workload.StatefulSets }

// addOtherZones takes the objects of the named kinds as zones. Without an operator to name the kinds, it also takes the
// objects that are plainly meant to be zones.
func (l *Linter) addOtherZones(ctx context.Context, n *namespace) {
	kinds, operators := l.workloadKinds(n), l.deployedFor(n)
	if l.live != nil {
		l.listKinds(ctx, n, kinds)
	}
	var candidates []located[statefulSet]
	for _, manifest := range n.otherObjects {
		candidates = append(candidates, located[statefulSet]{manifest.Origin, l.zoneOf(manifest.object)})
	}
	all := slices.Concat(n.everySet, candidates)
	for _, set := range candidates {
		s := set.object
		switch meant := s.MeantToBeManaged() || (s.CanReserve && s.Group != "") || n.isLeaderZone(s, all); {
		case s.isOfKind(kinds) && l.live != nil: // It was read with its /scale.
		case s.isOfKind(kinds) || (meant && len(operators) == 0):
			l.addZone(n, set)
		case meant:
			l.report(Warning, CheckOperator, set.Origin, "the operator, %s, does not take it as a zone; "+
				"add %s to its flag -workloads, or to the chart's workloads", operators[0].Object(), s.Resource())
		}
	}
}

// isLeaderZone reports whether a workload follows this one, and cannot mean a StatefulSet.
func (n *namespace) isLeaderZone(s statefulSet, all []located[statefulSet]) bool {
	return slices.ContainsFunc(all, func(other located[statefulSet]) bool {
		_, isSet := n.sets[other.object.Leader]
		return !isSet && s.Group != "" && other.object.Group == s.Group && s.IsNamed(other.object.Leader)
	})
}

func (l *Linter) addZone(n *namespace, set located[statefulSet]) {
	n.everySet = append(n.everySet, set)
	put(l, &n.sets, set.object.Name, set)
}

// zoneOf returns what a manifest of any kind shows of its workload.
func (l *Linter) zoneOf(object *unstructured.Unstructured) statefulSet {
	kind, raw := object.GroupVersionKind(), manifestOf(object)
	ref := settings.Ref{Group: kind.Group, Kind: kind.Kind}
	// The pods are assumed to be known. The model gives the zone a selector of its own.
	scale := workload.Scale{Replicas: int(ptr.Deref(raw.Spec.Replicas, 1)), Selector: workload.PodLabel}
	if adapter := adapters.Numbered(kind.GroupKind()); adapter != nil {
		text, _ := object.MarshalJSON() // It was decoded from JSON.
		w, _, err := adapter.Decode(raw.Namespace, text)
		if err == nil {
			return statefulSet{Workload: w, raw: raw}
		}
		scale.Err = discovery.Undecodable(err)
	}
	resource := resourceOf(kind.GroupKind()).GroupResource()
	if crd, served, defined := l.definitionOf(ref); defined {
		resource.Resource = crd.Spec.Names.Plural
		if served.Scale == nil {
			scale.Err = discovery.NoScale(kind.Kind)
		} else if served.Scale.LabelSelectorPath == "" {
			scale.Selector = ""
		}
	}
	return statefulSet{Workload: workload.FromScale(resource, kind, &raw.ObjectMeta, scale), raw: raw}
}

// manifestOf returns the fields that an object has in common with a StatefulSet.
func manifestOf(object runtime.Object) (raw appManifest) {
	text, _ := json.Marshal(object) // It was decoded from JSON.
	if unmarshal(text, &raw) != nil {
		raw = appManifest{ObjectMeta: raw.ObjectMeta} // A custom resource may use those fields for something else.
	}
	return raw
}

// listKinds reads the objects of the kinds from the cluster, as the operator does.
func (l *Linter) listKinds(ctx context.Context, n *namespace, kinds []string) {
	read := map[schema.GroupResource]bool{workload.StatefulSets: true}
	for _, name := range kinds {
		kind := l.live.Kind(name)
		err := kind.Resolve(ctx)
		if err == nil && !read[kind.Resource()] {
			read[kind.Resource()] = true
			err = l.listKind(ctx, n, kind)
		}
		if origin := (Origin{Namespace: n.name, Kind: name}); errors.Is(err, discovery.ErrNotServed) {
			l.report(Warning, CheckOperator, origin, "-workloads: %v", err)
		} else if err != nil {
			l.reportUnlisted(origin, err)
		}
	}
}

func (l *Linter) listKind(ctx context.Context, n *namespace, kind discovery.Adapter) error {
	list, err := kind.Source(n.name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	return meta.EachListItem(list, func(object runtime.Object) error {
		s := statefulSet{Workload: kind.Convert(ctx, object), raw: manifestOf(object)}
		if s.Kind().GroupKind() == kindDeployment {
			s.raw = n.deployments[s.ObjectName()].object // The adapter reads only the metadata.
		} else {
			l.objects++
		}
		origin := Origin{Namespace: n.name, Kind: s.Kind().Kind, Name: s.ObjectName()}
		if errors.Is(s.CountErr, reason.ErrForbidden) {
			l.report(Warning, CheckInput, origin, "not checked, because you lack get on %s/scale", s.Resource())
			return nil
		}
		l.addZone(n, located[statefulSet]{origin, s})
		return nil
	})
}
