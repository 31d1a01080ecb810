package cli

import (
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
)

func (a *app) forget() *cobra.Command {
	return &cobra.Command{
		Use:   "forget zone/NAME...",
		Short: "Stop counting a zone that has left its group for good",
		Long: `Stop counting a zone that has left its group for good.

A zone whose StatefulSet is deleted or relabelled still counts for up to 24 hours, and holds
the other zones back while its pods are down. A pause or a soak that it began is still served.`,
		Example: "  kubectl echelon forget zone/ingester-zone-c",
		Args:    argCount(1, math.MaxInt, "the names of zones, each as zone/NAME"),
		ValidArgsFunction: a.completion(func(ctx context.Context, s *session, _ []string, _ string) (names []string) {
			if _, absent, err := s.absentZones(ctx); err == nil {
				for name := range absent {
					names = append(names, "zone/"+name)
				}
			}
			return names
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			var names []string
			for _, arg := range joinKind(args) {
				kind, name, err := splitName(arg)
				if err != nil {
					return err
				}
				if kind != "" && kind != kindZone {
					return usage(cmd, fmt.Sprintf("%q is a %s, and forget takes only zones", display.Truncate(arg), kind))
				}
				names = append(names, name)
			}
			slices.Sort(names)
			return a.forgetZones(cmd.Context(), slices.Compact(names))
		},
	}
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
	}
	return nil
}

// absentZones maps the name of each absent zone in the namespace to the groups that still count it.
func (s *session) absentZones(ctx context.Context) (*clusterState, map[string][]group.Key, error) {
	state, err := s.readState(ctx)
	if err != nil {
		return nil, nil, err
	}
	byName := func(a, b group.Key) int { return strings.Compare(a.Name, b.Name) }
	keys := slices.SortedFunc(slices.Values(state.cluster.Keys()), byName)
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

func (state *clusterState) notAbsent(name string, absent map[string][]group.Key) error {
	if w := state.cluster.Workload(state.namespace, name); w != nil {
		return negativeAnswer(fmt.Sprintf("nothing was forgotten: StatefulSet %s exists, "+
			"and only a zone that has left its group can be forgotten", name))
	}
	advice := "kubectl echelon status names those that do, and -n chooses another namespace"
	if len(absent) > 0 {
		advice = "these do: " + display.Truncate(strings.Join(slices.Sorted(maps.Keys(absent)), ", "))
	}
	return fmt.Errorf("no absent zone %q counts in namespace %s; %s", display.Truncate(name), state.namespace, advice)
}
