package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/volume"
)

// report assesses the groups that a name refers to. Without a name, it assesses all groups that concern Echelon.
func (s *session) report(ctx context.Context, names []string) (status.Report, error) {
	state, err := s.readState(ctx)
	if err != nil {
		return status.Report{}, err
	}
	keys := slices.DeleteFunc(state.keys(), func(key group.Key) bool {
		return !status.Input{Snapshot: state.cluster.Snapshot(key)}.Relevant()
	})
	if len(names) > 0 {
		targets, err := state.find(names[0])
		if err != nil {
			return status.Report{}, err
		}
		keys = keysOf(targets)
	}
	if err := state.readGroups(ctx, keys...); err != nil {
		return status.Report{}, err
	}
	inputs := state.snapshots(ctx, keys)
	if err := ctx.Err(); err != nil {
		return status.Report{}, err // Otherwise the cancellation would show up as unreadable references.
	}
	now := time.Now()
	var groups []status.Group
	volumes := volumeReader{state, map[string]volume.Observed{}}
	for _, input := range inputs {
		if input.Volumes, err = volumes.read(ctx, input.Snapshot); err != nil {
			return status.Report{}, err
		}
		state.addRefusal(ctx, input.Snapshot)
		g := input.Assess(now)
		g.Incomplete = state.missesRolloutGroup(input.Snapshot) || (volume.Wanted(input.Snapshot) && !input.Volumes.Known)
		if state.peerUnknown.Load() && input.Snapshot.HasUnseen() {
			g.Incomplete = true
			state.warn("You have no way to one of the clusters of " + g.Name + ", which the operator may well have. " +
				"Give --peer-contexts or --peers, or open the operator's status page.")
		}
		state.explainStaleClaims(ctx, input.Snapshot, &g)
		for i, reason := range g.Reasons {
			g.Reasons[i].Event = state.lastWarning(ctx, input.Snapshot, reason.Object)
		}
		groups = append(groups, g)
	}
	report := status.NewReport(groups, now)
	report.Warnings = append(state.sortedWarnings(), state.sortedNotes()...)
	return report, nil
}

// snapshots returns each group with the counts of its references. It reads each reference once, however many zones
// mirror it.
func (state *clusterState) snapshots(ctx context.Context, keys []group.Key) []status.Input {
	type reference struct {
		namespace string
		settings.Ref
	}
	inputs := make([]status.Input, len(keys))
	readers := map[reference]func() group.Reading{}
	for i, key := range keys {
		inputs[i] = status.Input{Snapshot: state.guard.Peek(key), Readings: map[string]group.Reading{}}
		for _, z := range inputs[i].Snapshot.Present() {
			if id := (reference{key.Namespace, z.Mirror.Canonical()}); !z.Mirror.IsZero() && readers[id] == nil {
				readers[id] = sync.OnceValue(func() group.Reading { return state.readReference(ctx, z) })
			}
		}
	}
	all := slices.Collect(maps.Values(readers))
	workqueue.ParallelizeUntil(ctx, parallelRequests, len(all), func(i int) { all[i]() })
	for _, input := range inputs {
		for _, z := range input.Snapshot.Present() {
			if reader := readers[reference{z.Namespace, z.Mirror.Canonical()}]; reader != nil {
				input.Readings[z.Name] = reader()
			}
		}
	}
	return inputs
}

func (state *clusterState) readReference(ctx context.Context, z *group.Zone) group.Reading {
	references, namespace := state.references, z.Namespace
	if cluster := z.Mirror.Cluster; cluster != "" && cluster != state.clusters.Self {
		there, err := state.openPeer(cluster, namespace)
		if err != nil {
			state.warn(fmt.Sprintf("The count that %s asks for is unknown, as %v.", z.Mirror, err))
			return group.Reading{}
		}
		limited, cancel := context.WithTimeout(ctx, peerTimeout)
		defer cancel()
		ctx, references, namespace = limited, there.references, there.namespace
	}
	found := references.Inspect(ctx, namespace, z.Mirror.In(""))
	if found.Forbidden {
		state.warnForbidden(found.Read, "the count that a "+z.Mirror.Kind+" asks for is unknown")
	}
	return found.Reading
}

// lastWarning returns the latest Warning Event about a pod that is down, since only an Event names an exceeded quota or
// a failed image pull.
func (state *clusterState) lastWarning(ctx context.Context, snap *group.Snapshot, object string) string {
	name, isPod := strings.CutPrefix(object, "pod/")
	z, pod := snap.Find(name)
	if !isPod || z == nil || (pod != nil && (pod.Ready || pod.Terminating)) {
		return ""
	}
	events, err := state.listEvents(ctx, z.Namespace, "type=Warning")
	if apierrors.IsForbidden(err) {
		state.warnForbidden(kube.Permission{Verbs: "list", Resource: "events"},
			"what Kubernetes says of pods that are down is left out")
	} else if err != nil {
		state.warn(fmt.Sprintf("Events are left out: %v.", err))
	}
	var text string
	var latest time.Time
	for _, e := range events {
		about := e.InvolvedObject.UID == z.UID && e.Reason == "FailedCreate" &&
			slices.Contains(strings.Fields(e.Message), name)
		if pod != nil {
			about = e.InvolvedObject.UID == pod.UID
		}
		if at := lastSeen(e); about && !at.Before(latest) {
			text = fmt.Sprintf("%s at %s: %s", e.Reason, display.Time(at), strings.Join(strings.Fields(e.Message), " "))
			latest = at
		}
	}
	return text
}

type eventQuery struct{ namespace, fields string }

// listEvents makes each query once, however many groups need it.
func (state *clusterState) listEvents(ctx context.Context, namespace, fields string) ([]*corev1.Event, error) {
	query := eventQuery{namespace, fields}
	if state.events[query] == nil {
		state.events[query] = sync.OnceValues(func() ([]*corev1.Event, error) {
			return list(ctx, state.core.Events(namespace).List,
				metav1.ListOptions{FieldSelector: fields}, func(e *corev1.Event) *corev1.Event { return e })
		})
	}
	return state.events[query]()
}

func lastSeen(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return timing.Latest(e.CreationTimestamp.Time, e.LastTimestamp.Time)
}
