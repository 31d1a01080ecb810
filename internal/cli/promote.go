package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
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
				a.printResult("statefulset/%s passed the gate %s; recorded for %s", record.Zone, record.Gate, record.By)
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
	return input.Snapshot.Zone(reasons[i].Zone), nil
}

// promote requests a promotion, and waits until the operator has recorded it in the ledger. It then withdraws the
// request, so that the request cannot pass a later gate.
func (state *clusterState) promote(
	ctx context.Context, z *group.Zone, timeout time.Duration,
) (ledger.Promotion, error) {
	review, err := state.authentication.SelfSubjectReviews().Create(ctx,
		&authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return ledger.Promotion{}, fmt.Errorf("asking who you are: %w", err)
	}
	last := func() ledger.Promotion { return state.guard.Peek(z.Key()).Ledger.Promotion }
	// The operator accepts only a request that is newer than the last recorded one, whose clock may have been ahead.
	request := settings.Promote{
		By: review.Status.UserInfo.Username,
		At: timing.Latest(time.Now(), last().At.Add(time.Millisecond)),
	}
	if err := state.annotate(ctx, z, settings.KeyPromote, new(request.String())); err != nil {
		return ledger.Promotion{}, err
	}
	waiting, cancel := withOptionalTimeout(ctx, timeout)
	defer cancel()
	for poll := (poller{}); waiting.Err() == nil && last().At.Before(request.At); {
		poll.sleep(waiting)
		_ = state.guard.Reread(waiting, z.Key()) // If the failure persists, the final read below reports it.
	}

	const grace = 10 * time.Second
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if err := state.annotate(ctx, z, settings.KeyPromote, nil); err != nil {
		return ledger.Promotion{}, fmt.Errorf("the annotation %s is left behind: %w", settings.KeyPromote, err)
	}
	if err := state.guard.Reread(ctx, z.Key()); err != nil {
		return ledger.Promotion{}, err
	}
	if last().At.Before(request.At) {
		return ledger.Promotion{}, negativeAnswer(fmt.Sprintf("%v; no operator has recorded the promotion, "+
			"and it is withdrawn; check that Echelon runs, and that your clock is right", context.Cause(waiting)))
	}
	return last(), nil
}
