package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

func (a *app) promote() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "promote GROUP",
		Short: "Pass the gate at which a rollout stands, once and on the record",
		Long: `Pass the gate at which a rollout stands, once and on the record.

The gates are a soak, a health query, a window, the restart hooks and the last copy of a partition.
The rest of the budget cannot be bypassed.`,
		Example:           "  kubectl echelon promote ingester",
		Args:              oneGroupArg(1),
		ValidArgsFunction: a.completion(groupsAndZones),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			state, targets, err := a.resolve(ctx, args)
			if err != nil {
				return err
			}
			z, err := state.zoneAtGate(ctx, targets[0])
			if err != nil {
				return err
			}
			record, err := state.promote(ctx, z, timeout)
			if err != nil {
				return err
			}
			if record.Gate == "" {
				a.printResult("the gate had opened by itself")
			} else {
				a.printResult("%s passed the gate %s; recorded for %s", workload.Object(record.Zone), record.Gate, record.By)
			}
			return nil
		},
	}
	addTimeout(cmd, &timeout, 30*time.Second)
	return cmd
}

// zoneAtGate returns the zone whose rollout is blocked at a gate.
func (state *clusterState) zoneAtGate(ctx context.Context, t target) (*group.Zone, error) {
	if err := state.readGroups(ctx, t.key); err != nil {
		return nil, err
	}
	if warnings := state.sortedWarnings(); len(warnings) > 0 {
		return nil, fmt.Errorf("cannot tell where the rollout stands. %s", strings.Join(warnings, " "))
	}
	input := state.snapshots(ctx, []group.Key{t.key})[0]
	g := input.Assess(time.Now())
	// Only the plan shows every gate. In the report, the failure of a restart hook replaces the
	// reason of that hook's gate.
	pruned := *input.Snapshot
	ledgersync.Prune(&pruned, time.Now())
	shrinking := mirror.DownscaleTargets(&pruned, input.Readings)
	reasons := rollout.Next(rollout.Input{Snapshot: &pruned, DownscaleTargets: shrinking, Now: time.Now()}).Reasons
	i := slices.IndexFunc(reasons, func(r *reason.Reason) bool { return r.Code.Gate() })
	switch {
	case i < 0:
		return nil, negativeAnswer(fmt.Sprintf("%s is not waiting at a gate; it is %s: %s", g.Name, g.State, g.Cause))
	case t.kind != kindGroup && t.zones[0].Name != reasons[i].Zone:
		return nil, negativeAnswer(fmt.Sprintf("%s is not waiting at a gate, but %s is: %s",
			t.zones[0].Name, reasons[i].Zone, reasons[i].Message))
	}
	// The operator here can end the soak of a zone in another cluster, through the ledger.
	return cmp.Or(input.Snapshot.Zone(reasons[i].Zone), input.Snapshot.Zones[0]), nil
}

// promote requests a promotion, and returns the operator's record of it.
func (state *clusterState) promote(
	ctx context.Context, z *group.Zone, timeout time.Duration,
) (ledger.Promotion, error) {
	by, now, err := state.requester(ctx)
	if err != nil {
		return ledger.Promotion{}, err
	}
	last := func() ledger.Promotion { return state.guard.Peek(z.Key()).Ledger.Promotion }
	// The operator accepts only a request that is newer than the last recorded one, whose clock may have been ahead.
	promote := settings.Promote{By: by, At: timing.Latest(now, last().At.Add(time.Millisecond))}
	recorded := func(ctx context.Context) (bool, error) {
		err := state.guard.Reread(ctx, z.Key())
		return !last().At.Before(promote.At), err
	}
	err = state.submit(ctx, request{
		zone: z, key: settings.KeyPromote, value: promote.String(), what: "the promotion", recorded: recorded,
	}, timeout)
	return last(), err
}
