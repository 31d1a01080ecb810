package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/status"
)

// minFailureDuration is how long a failed state has to last before wait gives up. Just after a fix is applied, the
// controllers have not acted on it yet.
const minFailureDuration = 5 * time.Second

func (a *app) wait() *cobra.Command {
	var timeout time.Duration
	var failBlocked bool
	cmd := &cobra.Command{
		Use:   "wait GROUP",
		Short: "Wait until a group has settled; fail with the reason if it stalls or the time runs out",
		Example: `  kubectl apply -f ingester/ && kubectl echelon wait ingester --timeout=45m
  kubectl echelon wait ingester --fail-blocked`,
		Args:              oneGroupArg(1),
		ValidArgsFunction: a.completion(groupsAndZones),
		RunE: a.connected(func(ctx context.Context, s *session, names []string) error {
			failures := []status.State{status.Stalled}
			if failBlocked {
				failures = append(failures, status.Blocked)
			}
			report, err := a.await(ctx, s, names, timeout, failures)
			if _, negative := errors.AsType[negativeAnswer](err); err != nil && !negative {
				return err
			}
			return errors.Join(show(a, report, view.Status), err)
		}),
	}
	addTimeout(cmd, &timeout, 0)
	cmd.Flags().BoolVar(&failBlocked, "fail-blocked", false,
		"Fail at the first fault, such as a crashing pod, and not only at the progress deadline")
	a.addOutput(cmd)
	return cmd
}

func addTimeout(cmd *cobra.Command, timeout *time.Duration, defaultTimeout time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", defaultTimeout,
		"How long to wait, such as 90s or 1h30m; 0 is without limit")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if *timeout < 0 {
			return usage(cmd, "--timeout is negative")
		}
		return nil
	}
}

func withOptionalTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
}

// await returns the last report once the group is Settled, stays in one of the failed states, or runs out of time.
// Only the first read has to succeed, since an API server may be unavailable for a moment.
func (a *app) await(
	ctx context.Context, s *session, names []string, timeout time.Duration, failures []status.State,
) (status.Report, error) {
	// However short the timeout is, the first read gets enough time to find the answer.
	const minFirstReadTimeout = 30 * time.Second
	first, cancelFirst := context.WithTimeout(ctx, max(timeout, minFirstReadTimeout))
	defer cancelFirst()
	ctx, cancel := withOptionalTimeout(ctx, timeout)
	defer cancel()
	report, err := s.report(first, names)
	if err != nil {
		return report, err
	}
	progress, poll := a.progressPrinter(), poller{}
	lastNotFailed := report.Time
	for {
		g := report.Groups[0]
		if !slices.Contains(failures, g.State) {
			lastNotFailed = report.Time
		}
		unknown := slices.IndexFunc(g.Zones, func(z status.Zone) bool { return z.Desired == nil && !z.Unseen })
		switch {
		case g.Incomplete:
			return report, fmt.Errorf("cannot tell whether %s has settled. %s", g.Name, strings.Join(report.Warnings, " "))
		case g.State == status.Settled && unknown < 0:
			return report, nil
		case g.State == status.Settled && len(report.Warnings) > 0:
			return report, fmt.Errorf("cannot tell whether %s has its count. %s",
				g.Zones[unknown].Name, strings.Join(report.Warnings, " "))
		case report.Time.Sub(lastNotFailed) >= minFailureDuration:
			return report, negativeAnswer(fmt.Sprintf("%s is %s: %s", g.Name, g.State, g.Cause))
		case ctx.Err() != nil:
			return report, negativeAnswer(fmt.Sprintf("%v; %s is %s: %s", context.Cause(ctx), g.Name, g.State, g.Cause))
		case err != nil:
			progress("trying again: " + err.Error())
		default:
			progress(g.Name + ": " + view.Progress(g))
		}
		poll.sleep(ctx)
		var next status.Report
		next, err = s.report(ctx, names)
		if err == nil {
			report = next
		}
	}
}
