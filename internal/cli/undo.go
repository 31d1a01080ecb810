package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

func (a *app) undo() *cobra.Command {
	var dryRun bool
	var toRevision string
	cmd := &cobra.Command{
		Use:   "undo GROUP|ZONE",
		Short: "Take a group or a zone back to its last good revision",
		Long: `Take a group or a zone back to its last good revision.

During a rollout, that is the revision before it, also for the zones that have completed it.
After a rollout, it is the revision that the history names as its start. The command puts the
pod template back and returns at once. The operator then rolls it out like any other.`,
		Example: `  kubectl echelon undo ingester && kubectl echelon wait ingester
  kubectl echelon undo ingester --dry-run
  kubectl echelon undo ingester-zone-a --to-revision=4`,
		Args: func(cmd *cobra.Command, args []string) error {
			return argCount(1, 1, "the name of one group or zone")(cmd, joinKind(args))
		},
		ValidArgsFunction: a.completion(groupsAndZones),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			state, targets, err := a.resolve(ctx, args)
			if err != nil {
				return err
			}
			targets, unseen := state.withRemoteZones(ctx, targets)
			zones, err := rolloutZones(targets)
			if err != nil {
				return err
			}
			toRevision = strings.TrimSpace(toRevision)
			switch {
			case !cmd.Flags().Changed("to-revision"):
			case toRevision == "":
				return usage(cmd, "--to-revision is empty")
			case len(zones) > 1:
				return usage(cmd, "each zone has its own revisions, so --to-revision takes one zone, such as "+zones[0].Name)
			}
			steps, staying, err := state.planUndo(ctx, targets[0], toRevision)
			if err != nil {
				return err
			}
			a.printNotes(state)
			for _, z := range staying {
				a.printResult("%s stays on %s", workload.Object(z.Name), z.UpdateRevision)
			}
			return cmp.Or(a.applyUndo(ctx, state, steps, dryRun), unseen)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Show what would change, and have the API server check it")
	cmd.Flags().StringVar(&toRevision, "to-revision", "", "The number or the name of the revision to go to, for one zone")
	return cmd
}

// planUndo returns the changes, and the named zones that need none.
func (state *clusterState) planUndo(
	ctx context.Context, t target, toRevision string,
) (steps []undoStep, staying []zonePast, err error) {
	var history []ledger.PastOperation
	if toRevision == "" {
		history, err = state.readHistory(ctx, t.key)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was changed: %w", err)
	}
	all, err := state.readPasts(ctx, t.key, history)
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was changed: %w", err)
	}
	named := slices.DeleteFunc(slices.Clone(all), func(z zonePast) bool { return group.ZoneNamed(t.zones, z.Name) == nil })
	wanted := map[string]string{named[0].Name: toRevision}
	if toRevision == "" {
		wanted, err = lastGoodRevisions(all, named, history)
	}
	if err == nil {
		steps, err = undoSteps(named, wanted)
	}
	if err != nil {
		return nil, nil, err
	}
	return steps, slices.DeleteFunc(named, func(z zonePast) bool {
		return slices.ContainsFunc(steps, func(step undoStep) bool { return step.Name == z.Name })
	}), nil
}

// readPasts returns a group's zones in the order in which they roll.
func (state *clusterState) readPasts(
	ctx context.Context, key group.Key, history []ledger.PastOperation,
) (all []zonePast, _ error) {
	for _, z := range state.inOrder(state.clusters.Snapshot(key).Numbered().Present()) {
		if !z.StatusCurrent || z.UpdateRevision == "" {
			return nil, fmt.Errorf("the StatefulSet controller has yet to see the last change of %s; try again", z.Name)
		}
		home, there := state.homeOf(z)
		revisions, err := home.workloads.Revisions(ctx, there.Workload)
		if err != nil {
			return nil, fmt.Errorf("listing the ControllerRevisions of %s: %w", z.Name, err)
		}
		all = append(all, newZonePast(z, revisions, history))
	}
	return all, nil
}

// applyUndo tries every change as a dry run first, so that a missing permission or a policy does not leave the group
// half undone.
func (a *app) applyUndo(ctx context.Context, s *clusterState, steps []undoStep, dryRun bool) error {
	if len(steps) == 0 {
		a.printNote("There is nothing to undo. To go to another revision, name a zone and give --to-revision.")
		return nil
	}
	trial := metav1.PatchOptions{FieldManager: fieldManager, DryRun: []string{metav1.DryRunAll}}
	var warnings []string
	for _, step := range steps {
		meta, err := s.restore(ctx, step, trial)
		if err != nil {
			return fmt.Errorf("nothing was changed: %s: %w", workload.Describe(step.Name), err)
		}
		if tool, found := deployerOf(meta); found {
			warnings = append(warnings, fmt.Sprintf("Warning: %s manages %s, and %s.",
				tool.name, workload.Describe(step.Name), tool.consequence))
		}
	}
	for _, warning := range warnings {
		a.printNote("%s", warning)
	}
	for _, step := range steps {
		remark := ""
		if step.Paused {
			remark = ", once it is resumed"
		}
		if dryRun {
			remark += " (dry run)"
		} else if _, err := s.restore(ctx, step, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
			return fmt.Errorf("changing %s: %w; only the zones listed so far have changed",
				workload.Describe(step.Name), err)
		}
		a.printResult("%s goes back from %s to %s%s",
			workload.Object(step.Name), step.UpdateRevision, step.to.Name, remark)
	}
	return nil
}

// restore gives a zone the pod template of the step's revision, and returns the metadata that the zone had before.
func (state *clusterState) restore(
	ctx context.Context, step undoStep, options metav1.PatchOptions,
) (*metav1.ObjectMeta, error) {
	home, z := state.homeOf(step.Zone)
	kind, err := home.adapter(ctx, z)
	if err != nil {
		return nil, err
	}
	template, err := step.to.Template()
	if err != nil {
		return nil, err
	}
	//nolint:forcetypeassert // Only such a zone has revisions.
	return kind.(discovery.NumberedAdapter).Restore(ctx, z.Workload, template, options)
}
