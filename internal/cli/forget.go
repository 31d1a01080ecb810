package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/workload"
)

func (a *app) forget() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "forget (zone/NAME... | pod/NAME... | cluster/NAME)",
		Short: "Stop counting a zone that has left its group for good, or give up a lost pod",
		Long: `Stop counting a zone that has left its group for good, or give up a lost pod.

A zone whose StatefulSet is deleted or relabelled still counts for up to 24 hours, and holds
the other zones back while its pods are down. A pause or a soak that it began is still served.

A pod that is to leave holds its zone's downscale back until it has been prepared. Once it is
forgotten, it leaves without that, and any data that only it holds is lost. The pod has to be
missing or not Ready. The operator records your name, and the record ends if the pod turns Ready.

A pod that has left a quorum unprepared counts as a voter that is down. Forget it once the
application no longer has it as a member.

The zones of a cluster that is out of reach count as down for as long as that lasts. Forget the
cluster only if its pods are gone for good, or their data has been copied elsewhere. The other
zones take over their shares of a reference. They count again when it returns.`,
		Example: `  kubectl echelon forget zone/ingester-zone-c
  kubectl echelon forget pod/ingester-zone-a-7
  kubectl echelon forget cluster/east`,
		Args:              argCount(1, math.MaxInt, "the names of zones or of pods, each as zone/NAME or pod/NAME"),
		ValidArgsFunction: a.completion(absentZonesAndLostPods),
		RunE: func(cmd *cobra.Command, args []string) error {
			if named := joinKind(args); len(named) == 1 {
				if k, name, _ := splitName(named[0]); k == kindCluster {
					return a.forgetCluster(cmd.Context(), name)
				}
			}
			zones, pods, err := zonesOrPods(cmd, args)
			switch {
			case err != nil:
				return err
			case len(pods) > 0:
				return a.forgetPods(cmd.Context(), pods, timeout)
			}
			return a.forgetZones(cmd.Context(), zones)
		},
	}
	addTimeout(cmd, &timeout, 30*time.Second)
	return cmd
}

// zonesOrPods returns the bare names of zones, or else pods as pod/NAME. A name without a kind is never a pod, so that
// no data is given up by a slip.
func zonesOrPods(cmd *cobra.Command, args []string) (zones, pods []string, _ error) {
	for _, arg := range joinKind(args) {
		kind, name, err := splitName(arg)
		switch {
		case err != nil:
			return nil, nil, err
		case kind == kindPod:
			pods = append(pods, "pod/"+name)
		case kind == kindZone || kind == "":
			zones = append(zones, name)
		default:
			return nil, nil, usage(cmd,
				fmt.Sprintf("%q is a %s, and forget takes only zones, pods or one cluster", display.Truncate(arg), kind))
		}
	}
	if len(zones) > 0 && len(pods) > 0 {
		return nil, nil, usage(cmd, "forget takes either zones or pods in one command; write each pod as pod/NAME")
	}
	slices.Sort(zones)
	slices.Sort(pods)
	return slices.Compact(zones), slices.Compact(pods), nil
}

// absentZonesAndLostPods offers what can be forgotten, of the kind that the first argument has.
func absentZonesAndLostPods(ctx context.Context, s *session, args []string, _ string) (names []string) {
	state, absent, err := s.absentZones(ctx)
	if err != nil {
		return nil
	}
	offer := func(k kind, bare []string) {
		prefix := string(k) + "/"
		if len(args) > 0 {
			word, _, qualified := strings.Cut(args[0], "/")
			first, known := kinds[strings.ToLower(word)]
			if cmp.Or(first, kindZone) != k {
				return
			}
			if known && !qualified {
				prefix = ""
			}
		}
		for _, name := range bare {
			names = append(names, prefix+name)
		}
	}
	offer(kindZone, slices.Collect(maps.Keys(absent)))
	offer(kindPod, state.podsThatAreDown())
	return names
}

func (a *app) forgetZones(ctx context.Context, names []string) error {
	s, err := a.connect()
	if err != nil {
		return err
	}
	state, absent, err := s.absentZones(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if len(absent[name]) == 0 {
			return state.notAbsent(name, absent)
		}
	}
	for _, name := range names {
		for _, key := range absent[name] {
			var forgotten bool
			forget := func(snap *group.Snapshot, _ time.Time) error {
				forgotten = ledgersync.ForgetZone(snap, name)
				return snap.LedgerErr
			}
			_, err := state.guard.Transact(ctx, guard.Transaction{Key: key, Decide: forget})
			if warnings := state.sortedWarnings(); err == nil && len(warnings) > 0 {
				err = fmt.Errorf("zone %s is not forgotten. %s", name, strings.Join(warnings, " "))
			}
			switch {
			case err != nil:
				return err
			case forgotten:
				a.printResult("zone/%s no longer counts in the group %s", name, key.Name)
			default:
				a.printResult("zone/%s had just returned to the group %s, or had stopped counting by itself", name, key.Name)
			}
		}
		a.noteCopy(ctx, state, name)
	}
	return nil
}

// absentZones maps the name of each absent zone in the namespace to the groups that still count it.
func (s *session) absentZones(ctx context.Context) (*clusterState, map[string][]group.Key, error) {
	state, err := s.readState(ctx)
	if err != nil {
		return nil, nil, err
	}
	keys := state.sortedKeys()
	if err := state.readGroups(ctx, keys...); err != nil {
		return nil, nil, err
	}
	if warnings := state.sortedWarnings(); len(warnings) > 0 {
		return nil, nil, fmt.Errorf("cannot tell which zones count. %s", strings.Join(warnings, " "))
	}
	absent := map[string][]group.Key{}
	for _, key := range keys {
		for _, z := range state.guard.Peek(key).RelevantAbsent() {
			absent[z.Name] = append(absent[z.Name], key)
		}
	}
	return state, absent, nil
}

func (state *clusterState) sortedKeys() []group.Key {
	return slices.SortedFunc(slices.Values(state.cluster.Keys()), func(a, b group.Key) int {
		return strings.Compare(a.String(), b.String())
	})
}

func (state *clusterState) notAbsent(name string, absent map[string][]group.Key) error {
	if w := state.cluster.Workload(state.namespace, name); w != nil {
		return negativeAnswer(fmt.Sprintf("nothing was forgotten: %s exists, "+
			"and only a zone that has left its group can be forgotten", workload.Describe(name)))
	}
	if state.cluster.Workload(state.namespace, workload.NameOf(name)) != nil {
		return fmt.Errorf("%s is named like a pod; to give up a pod and its data, write pod/%[1]s", name)
	}
	advice := "kubectl echelon status names those that do, and -n chooses another namespace"
	if len(absent) > 0 {
		advice = "these do: " + display.Truncate(strings.Join(slices.Sorted(maps.Keys(absent)), ", "))
	}
	return fmt.Errorf("no absent zone %q counts in namespace %s; %s", display.Truncate(name), state.namespace, advice)
}
