package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
)

func (a *app) history() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history GROUP",
		Short: "List a group's last rollouts and scalings, with their revisions",
		Example: `  kubectl echelon history ingester
  kubectl echelon history ingester -o json`,
		Args:              oneGroupArg(1),
		ValidArgsFunction: a.completion(groupsAndZones),
		RunE: func(cmd *cobra.Command, args []string) error {
			state, targets, err := a.lookUp(cmd.Context(), args)
			if err != nil {
				return err
			}
			key := targets[0].key
			operations, err := state.readHistory(cmd.Context(), key)
			if err != nil {
				return err
			}
			return show(a, view.History{
				Namespace: key.Namespace, Group: key.Name, Operations: append([]ledger.PastOperation{}, operations...),
			}, view.Operations)
		},
	}
	a.addOutput(cmd)
	return cmd
}

// readHistory reads a group, and returns its operations with the oldest first. If the ledger is out of the user's
// reach or only in the operator's memory, the status of a RolloutGroup has a copy.
func (state *clusterState) readHistory(ctx context.Context, key group.Key) ([]ledger.PastOperation, error) {
	if err := state.readGroups(ctx, key); err != nil {
		return nil, err
	}
	snap := state.guard.Peek(key)
	operations := snap.Ledger.OperationsEverywhere(snap.Span.Self)
	if len(operations) == 0 && snap.RolloutGroup != nil {
		for _, copied := range snap.RolloutGroup.Status.History {
			operations = append(operations, ledger.PastOperation{
				Operation: ledger.Operation{Summary: copied.Summary, Began: copied.Began.UTC(), Ended: copied.Ended.UTC()},
				Revisions: copied.Revisions,
			})
		}
	}
	switch {
	case len(operations) > 0:
	case state.ledgerHidden.Load() || state.missesRolloutGroup(snap):
		return nil, fmt.Errorf("the history of %s cannot be read. %s", key.Name, strings.Join(state.sortedWarnings(), " "))
	case snap.LedgerErr != nil:
		return nil, fmt.Errorf("the history of %s cannot be read: %w", key.Name, snap.LedgerErr)
	}
	return operations, nil
}
