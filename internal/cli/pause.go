package cli

import (
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

func (a *app) pause() *cobra.Command {
	const short = "Stop restarting the pods of groups or zones; scaling goes on"
	return a.zoneCommand("pause", short, func(ctx context.Context, s *clusterState, z *group.Zone) (string, error) {
		if z.Paused {
			return "is paused already", nil
		}
		return "paused", s.annotate(ctx, z, settings.KeyPaused, new("true"))
	})
}

func (a *app) resume() *cobra.Command {
	const short = "Let the rollout of paused groups or zones go on"
	return a.zoneCommand("resume", short, func(ctx context.Context, s *clusterState, z *group.Zone) (string, error) {
		if !z.Paused && z.ProblemWith(settings.KeyPaused) == nil {
			return "is not paused", nil
		}
		var value *string
		outcome := "resumed"
		if snap := s.cluster.Snapshot(z.Key()); settings.Parse(nil, snap.Rules().Defaults.Annotations).Paused {
			value = new("false")
			outcome += fmt.Sprintf(`; its annotation %s: "false" overrides the default of %s until you remove it`,
				settings.KeyPaused, snap.RolloutGroup)
		}
		stored, err := s.patch(ctx, z, annotation(z, settings.KeyPaused, value))
		if err != nil {
			return "", err
		}
		if problem := stored.ProblemWith(settings.KeyPaused); problem != nil {
			return "", fmt.Errorf("%s is still held: its %s", workload.Describe(z.Name), problem.Message)
		}
		return outcome, nil
	})
}

// zoneCommand makes a command that changes each zone that its arguments name, and prints the outcome for each.
func (a *app) zoneCommand(
	name, short string, change func(context.Context, *clusterState, *group.Zone) (string, error),
) *cobra.Command {
	return &cobra.Command{
		Use:   name + " GROUP|ZONE...",
		Short: short,
		Example: "  kubectl echelon " + name + " ingester\n" +
			"  kubectl echelon " + name + " ingester-zone-b ingester-zone-c",
		Args:              argCount(1, math.MaxInt, "the names of groups or zones"),
		ValidArgsFunction: a.completion(groupsAndZones),
		RunE: func(cmd *cobra.Command, args []string) error {
			state, targets, err := a.resolve(cmd.Context(), args)
			if err != nil {
				return err
			}
			targets, unseen := state.withRemoteZones(cmd.Context(), targets)
			zones, err := rolloutZones(targets)
			if err != nil {
				return err
			}
			a.printNotes(state)
			for _, z := range zones {
				home, there := state.homeOf(z)
				outcome, err := change(cmd.Context(), home, there)
				if err != nil {
					return err
				}
				a.printResult("%s %s", workload.Object(z.Name), outcome)
			}
			return unseen
		},
	}
}
