package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/check"
	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/health"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
)

// checkOptions says how check reaches the pods and Prometheus.
type checkOptions struct {
	direct                       bool
	prometheusURL, clusterDomain string
}

func (a *app) check() *cobra.Command {
	var options checkOptions
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "check GROUP",
		Short: "Run a RolloutGroup's checks once on each pod, and show the answers",
		Long: `Run a RolloutGroup's checks once on each pod, and show the answers.

It runs safeToStop, caughtUp and isLeader, and never stepDown. They run with your own permissions,
so it prints their commands first. To read those without running anything, give --dry-run.`,
		Example: `  kubectl echelon check etcd
  kubectl echelon check kafka --dry-run
  kubectl echelon check ingester --prometheus-url=http://localhost:9090`,
		Args:              oneGroupArg(1),
		ValidArgsFunction: a.completion(groupsAndZones),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			state, targets, err := a.resolve(ctx, args)
			if err != nil {
				return err
			}
			client, err := state.checkClient(options)
			if err != nil {
				return usage(cmd, err.Error())
			}
			snap, err := state.readChecked(ctx, targets[0].key)
			if err != nil {
				return err
			}
			a.printNotes(state)
			for _, c := range readOnlyChecks(snap.Rules()) {
				a.printNote("%s %s", c.Purpose.Name(), describeAction(c))
			}
			if dryRun {
				return nil
			}
			result := runChecks(ctx, snap, client)
			if err := errors.Join(ctx.Err(), show(a, result, view.Answers)); err != nil {
				return err
			}
			switch result.Answer {
			case view.Failed:
				return errors.New("not every check has given an answer")
			case view.No:
				return negativeAnswer("")
			default:
				return nil
			}
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.direct, "direct", false, "Connect to the pods' IPs, and not through a port-forward")
	flags.StringVar(&options.prometheusURL, "prometheus-url", "", "The base URL of Prometheus, for checks with a query")
	flags.StringVar(&options.clusterDomain, "cluster-domain", "cluster.local",
		"The DNS domain in the names that a pod's certificate may have")
	flags.BoolVar(&dryRun, "dry-run", false, "Print what the checks would do, and run none")
	a.addOutput(cmd)
	return cmd
}

// readOnlyChecks leaves out stepDown, which is an action.
func readOnlyChecks(rules *rolloutgroup.Rules) []*rolloutgroup.Check {
	return slices.DeleteFunc(rules.Checks(), func(c *rolloutgroup.Check) bool { return c == rules.StepDown })
}

// readChecked reads a group, and fails unless it has a check to run and a pod to run it on.
func (state *clusterState) readChecked(ctx context.Context, key group.Key) (*group.Snapshot, error) {
	if err := state.readGroups(ctx, key); err != nil {
		return nil, err
	}
	snap := state.guard.Peek(key)
	switch {
	case state.rolloutGroupsHidden:
		return nil, fmt.Errorf("cannot read the checks of %s: %w", key.Name, errForbidden(listRolloutGroups.String()))
	case snap.RolloutGroup == nil:
		return nil, fmt.Errorf("%s has no %s, and so no checks", key.Name, rolloutgroup.Kind)
	case snap.Rules().Err != nil:
		return nil, fmt.Errorf("%s is invalid: %w", snap.RolloutGroup, snap.Rules().Err)
	case len(readOnlyChecks(snap.Rules())) == 0:
		return nil, fmt.Errorf("%s has nothing under spec.checks", snap.RolloutGroup)
	}
	if up, _ := podsToAsk(snap); len(up) == 0 {
		return nil, fmt.Errorf("no pod of %s is up, so there is none to ask", key.Name)
	}
	return snap, nil
}

// describeAction says what a check does with the user's permissions. A command is given in full, so that nothing can
// hide behind its end. The path, the headers and the body of a request are left out, since they may hold credentials.
func describeAction(c *rolloutgroup.Check) string {
	switch {
	case c.Exec != nil:
		container := "the default container"
		if c.Exec.Container != "" {
			container = "container " + c.Exec.Container
		}
		return fmt.Sprintf("runs in %s of each pod: %q", container, c.Exec.Command)
	case c.HTTP == nil:
		return "sends a query about each pod to Prometheus"
	}
	text := fmt.Sprintf("sends %s to port %s of each pod", c.HTTP.Method, c.HTTP.Port.String())
	if c.HTTP.SecretName != "" {
		text += ", with the credentials in Secret " + c.HTTP.SecretName
	}
	return text
}

func errForbidden(permission string) error { return fmt.Errorf("you lack %s", permission) }

// inUsersTerms replaces the advice on a missing permission, which is meant for whoever installs the operator.
func inUsersTerms(err error, permission string) error {
	if errors.Is(err, reason.ErrForbidden) {
		return errForbidden(permission)
	}
	return err
}

func (s *session) checkClient(options checkOptions) (*check.Client, error) {
	prometheus, err := prometheusAt(strings.TrimSpace(options.prometheusURL))
	if err != nil {
		return nil, err
	}
	exec, secret := check.ExecThroughAPI(s.config, s.core.RESTClient()), check.SecretsFrom(s.core)
	client := &check.Client{
		Dial: s.dialThroughAPI, Prometheus: prometheus, ClusterDomain: options.clusterDomain,
		Exec: func(ctx context.Context, pod check.Pod, command []string, stdout io.Writer) (int, error) {
			code, err := exec(ctx, pod, command, stdout)
			return code, inUsersTerms(err, "create on pods/exec")
		},
		Secret: func(ctx context.Context, namespace, name string) (map[string][]byte, error) {
			data, err := secret(ctx, namespace, name)
			return data, inUsersTerms(err, "get on it")
		},
		// An approval lends the operator's permissions to a check, and none of those are used here.
		Approved: func(context.Context, string, *rolloutgroup.Check) error { return nil },
	}
	if options.direct {
		client.Dial = check.DialIP
	}
	return client, nil
}

func prometheusAt(address string) (podcall.Health, error) {
	if address == "" {
		return noPrometheus{}, nil
	}
	if server, err := url.Parse(address); err != nil || server.Host == "" ||
		(server.Scheme != "http" && server.Scheme != "https") {
		return nil, errors.New("--prometheus-url is not a URL such as http://localhost:9090")
	}
	return health.New(address, config.PrometheusAccess{}, func(next http.RoundTripper) http.RoundTripper { return next })
}

type noPrometheus struct{}

func (noPrometheus) Check(context.Context, string) error {
	return errors.New("there is no Prometheus to ask; give --prometheus-url")
}
