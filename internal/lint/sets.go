package lint

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// served reports whether the operator has anything to do with the StatefulSet.
func (s statefulSet) served() bool {
	return s.Group != "" || s.Managed() || len(s.podCallURLs()) > 0 || s.growsVolumes()
}

// checkSetAlone runs the checks of a StatefulSet that need no other object.
func (l *Linter) checkSetAlone(set located[statefulSet]) {
	for _, problem := range set.object.Problems {
		l.report(Error, CheckSetting, set.Origin, "%s", problem.Message)
	}
	sts := set.object.raw
	for _, onPods := range []map[string]string{sts.Spec.Template.Labels, sts.Spec.Template.Annotations} {
		for _, key := range slices.Sorted(maps.Keys(onPods)) {
			if set.object.Labels.Get(key) == "" && sts.Annotations[key] == "" && isSetting(key, onPods[key]) {
				l.report(Warning, CheckSetting, set.Origin, "%s is only on the pod template, where it has no effect; "+
					"put it in the %s's own metadata", display.Truncate(key), set.Kind)
			}
		}
	}
	l.checkName(set)
	l.checkLedgerMarker(set)
	l.checkPortableDurations(set)
	l.checkPorts(set)
	l.checkGates(set)
	l.checkReplicas(set)
}

// checkName finds a name that the API server accepts, and that is too long for the label in which each pod carries its
// revision: the name, a dash and a hash of up to 10 characters, in the 63 that a label's value may have.
func (l *Linter) checkName(set located[statefulSet]) {
	const longest = 52
	if len(set.Name) > longest && !set.object.Unnumbered {
		l.report(Error, CheckName, set.Origin, "metadata.name has %d characters, so the label controller-revision-hash is "+
			"too long, and Kubernetes cannot create the pods; shorten the name to %d", len(set.Name), longest)
	}
}

// checkReplicas finds a spec.replicas that each apply would restore. It accepts one if the owner is enforce, which is
// the way out for a chart that cannot omit the field.
func (l *Linter) checkReplicas(set located[statefulSet]) {
	s := set.object
	source := replicasSource(s.raw.ObjectMeta, s.raw.Spec.Replicas)
	if source != "" && s.Managed() && s.ReplicasPolicy != settings.Enforce {
		l.report(Warning, CheckReplicas, set.Origin, "spec.replicas is set %s, so each apply undoes what %s asks for; "+
			"remove the field, or set the annotation %s to %s", source, s.scaledBy(), settings.KeyOwner, settings.Enforce)
	}
}

// checkLedgerMarker finds the operator's own annotation in a manifest. On a live object, the annotation is expected.
func (l *Linter) checkLedgerMarker(set located[statefulSet]) {
	if _, found := set.object.raw.Annotations[settings.KeyMarker]; found && l.live == nil {
		l.report(Warning, CheckSetting, set.Origin, "annotation %s is the operator's own record, so each apply would put "+
			"an old value back; remove it from the manifest", settings.KeyMarker)
	}
}

// isSetting reports whether the operator would read the key as a setting.
func isSetting(key, value string) bool {
	return !reflect.DeepEqual(settings.Parse(nil, map[string]string{key: value}), settings.Parse(nil, nil))
}

func (s statefulSet) scaledBy() string {
	switch {
	case s.Force != nil:
		return "the annotation " + settings.KeyForce
	case s.Leader != "":
		return "the leader " + display.Truncate(s.Leader)
	}
	return s.Mirror.String()
}

// replicasSource says which manifest sets spec.replicas, or returns "" if none does. A stored object always has the
// field, so its last applied configuration and its managed fields decide.
func replicasSource(meta metav1.ObjectMeta, replicas *int32) string {
	if meta.UID == "" && replicas != nil {
		return "in the manifest"
	}
	var applied struct {
		Spec struct {
			Replicas *json.RawMessage `json:"replicas"`
		} `json:"spec"`
	}
	if json.Unmarshal([]byte(meta.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) == nil &&
		applied.Spec.Replicas != nil {
		return "in the manifest that kubectl last applied"
	}
	for _, entry := range meta.ManagedFields {
		if entry.Operation == metav1.ManagedFieldsOperationApply && workload.OwnsReplicas(entry) {
			return "in the manifest that " + display.Truncate(entry.Manager) + " applies"
		}
	}
	return ""
}

func (l *Linter) checkSets(ctx context.Context, n *namespace) {
	m := n.model()
	for _, key := range m.local.Keys() {
		snap := m.snapshot(key)
		anyOnDelete := slices.ContainsFunc(snap.Zones, func(z *group.Zone) bool { return z.OnDelete })
		for _, why := range rollout.Next(rollout.Input{Snapshot: snap, Now: time.Now()}).Reasons {
			if why.Code == reason.NotOnDelete && !workload.IsRemote(why.Zone) {
				// A group with no OnDelete zone and no RolloutGroup may be there only to scale.
				l.report(errorIf(anyOnDelete || !why.Advisory), CheckStrategy, n.sets[why.Zone].Origin, "%s", why.Message)
			}
		}
		l.checkPauseBetweenZones(n, snap)
		l.checkPortablePause(n, snap)
		for _, z := range snap.Zones {
			set := n.sets[z.Name]
			l.checkLeaderZone(n, snap, z)
			l.checkShare(snap, z, set.Origin)
			l.checkService(n, set)
			l.checkReference(ctx, n, set)
		}
	}
}

// checkPauseBetweenZones finds zones that would give up their copies of the same data within seconds of each other.
// Pods that are delayed or prepared for shutdown may hold data when they leave, and a delay does not keep the zones
// apart, since it runs in all of them at once. Any value of the label, even 0s, shows that someone has decided.
func (l *Linter) checkPauseBetweenZones(n *namespace, snap *group.Snapshot) {
	var withoutPause []string
	for _, z := range snap.Zones {
		decided := z.Labels.Map()[settings.KeyZonePause] != "" || z.HasMistakeIn(settings.KeyZonePause)
		if z.Managed() && (z.Prepare || z.Delay > 0) && !decided {
			withoutPause = append(withoutPause, z.Name)
		}
	}
	if len(withoutPause) < 2 {
		return
	}
	l.report(Warning, CheckZonePause, n.sets[withoutPause[0]].Origin,
		"label %s is missing from %s, so they shrink right after "+
			"one another, with or without a delay. What their pods flush at shutdown may be unreadable for a while; set the "+
			"label to the time that this takes, or to 0s if the pods hold nothing by then",
		settings.KeyZonePause, display.Truncate(strings.Join(withoutPause, ", ")))
}

func (l *Linter) checkLeaderZone(n *namespace, snap *group.Snapshot, z *group.Zone) {
	_, reasons := mirror.TargetOf(snap, z, group.Reading{})
	switch known := len(snap.LeadersOf(z)) > 0 || n.sets[z.Leader].Name != ""; {
	case len(reasons) == 0 || isUnseen(snap, workload.ClusterOf(z.Leader)):
	case z.Leader == "":
		if len(snap.Loops[z.Name]) > 0 {
			l.report(Error, CheckReference, n.sets[z.Name].Origin, "%s", reasons[0].Message)
		}
	case known || snap.Ungrouped || len(snap.Zones) > 1 || l.live != nil:
		l.report(Error, CheckLeader, n.sets[z.Name].Origin, "%s", reasons[0].Message)
	default:
		l.report(Warning, CheckLeader, n.sets[z.Name].Origin, "its leader %s %s; lint the zones of a group together",
			display.Truncate(z.Leader), l.notFoundText())
	}
}

func (l *Linter) checkReference(ctx context.Context, n *namespace, set located[statefulSet]) {
	ref := n.referenceOf(set.object)
	if ref.IsZero() {
		return
	}
	if ref.Cluster != "" {
		l.checkRemoteReference(ctx, n, set.Origin, ref)
		return
	}
	found := l.inspect(ctx, n, ref)
	switch {
	case found.Forbidden:
		l.report(Warning, CheckReference, set.Origin, "%s was not checked, because you lack %s", ref, found.Read)
	case found.Err != nil:
		l.report(Error, CheckReference, set.Origin, "%v", found.Err)
	case !found.Known:
		var names []string
		if isKind(ref, kindTemplate) {
			names = n.templates.names()
		}
		l.report(Warning, CheckReference, set.Origin, "%s in API group %q %s; %s", ref, ref.Group, l.notFoundText(),
			suggestionOr(ref.Name, names, "check the mirror annotations, unless it is made elsewhere"))
	}
}
