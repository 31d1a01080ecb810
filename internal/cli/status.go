package cli

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/status"
)

func (a *app) status() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "status [GROUP]",
		Short: "Show how groups stand, and what they wait for",
		Example: `  kubectl echelon status
  kubectl echelon status ingester --watch
  kubectl echelon status -A -o json`,
		Args:              oneGroupArg(0),
		ValidArgsFunction: a.completion(groupsAndZones),
		RunE: a.connected(func(ctx context.Context, s *session, names []string) error {
			report, err := s.report(ctx, names)
			switch {
			case err != nil:
				return err
			case watch:
				return a.watch(ctx, s, names, report)
			case len(report.Groups) == 0 && s.namespace != "":
				a.printNote("Looked in namespace %s; -n names another, and -A takes all.", s.namespace)
			}
			return show(a, report, view.Status)
		}),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Keep the view up to date until interrupted")
	a.addAllNamespaces(cmd)
	a.addOutput(cmd)
	return cmd
}

func oneGroupArg(least int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		return argCount(least, 1, "the name of one group")(cmd, joinKind(args))
	}
}

// watch keeps redrawing the report on a terminal. On any other output, it prints the report again when it changes.
func (a *app) watch(ctx context.Context, s *session, names []string, report status.Report) error {
	var shown status.Report
	var poll poller
	for first := true; ctx.Err() == nil; first = false {
		var err error
		if screen := a.screen(); screen.height > 0 && a.format == "" {
			err = screen.redraw(a.Out, report, first)
		} else {
			shown.Time = report.Time // A new time alone does not count as a change.
			if !reflect.DeepEqual(shown, report) {
				err = a.printNext(report, first)
			}
		}
		shown = report
		if err != nil {
			return err
		}
		poll.sleep(ctx)
		if next, err := s.report(ctx, names); err == nil {
			report = next
		} else {
			report.Warnings = []string{fmt.Sprintf("This view dates from %s. The last read failed: %v",
				display.Time(report.Time), err)}
		}
	}
	return nil
}

// poller spaces out the reads of a cluster. It sleeps longer if the cluster is slow to answer.
type poller struct{ lastWake time.Time }

func (p *poller) sleep(ctx context.Context) {
	const shortest, longest = time.Second, 30 * time.Second
	interval := shortest
	if !p.lastWake.IsZero() {
		interval = min(max(shortest, 3*time.Since(p.lastWake)), longest)
	}
	kube.Sleep(ctx, interval, nil)
	p.lastWake = time.Now()
}

func (a *app) printNext(report status.Report, first bool) error {
	if a.format == asYAML || (a.format == "" && !first) {
		a.printResult("---")
	}
	return show(a, report, view.Status)
}

// redraw writes over the previous frame, because clearing the screen first would flicker.
func (s screen) redraw(w io.Writer, report status.Report, first bool) error {
	const home, clearLine, clearBelow, noWrap, wrap = "\x1b[H", "\x1b[K", "\x1b[J", "\x1b[?7l", "\x1b[?7h"
	var text strings.Builder
	s.Width-- // Clearing the rest of a full line would erase its last character.
	if err := view.Status(&text, report, s.Style); err != nil {
		return err
	}
	lines := strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
	if fit := max(1, s.height-2); len(lines) > fit+1 {
		lines = append(lines[:fit:fit], fmt.Sprintf("… %d more lines; name one group, or leave out --watch", len(lines)-fit))
	}
	frame := home + noWrap + strings.Join(lines, clearLine+"\n") + clearLine + "\n" + clearBelow + wrap
	if first {
		frame = strings.Repeat("\n", s.height) + frame // This moves what was on the screen to the scrollback.
	}
	_, err := io.WriteString(w, frame)
	return err
}
