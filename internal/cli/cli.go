// Package cli implements kubectl echelon. It reads the cluster and the ledgers itself and runs the operator's planners
// on them, so it needs no running operator.
package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/version"
)

// The exit codes.
const (
	ExitYes = 0
	// ExitNo means that the command worked and its answer is no: a stall, a timeout, a refusal or a finding.
	ExitNo = 1
	// ExitError means that the command could not find the answer.
	ExitError = 2
)

// negativeAnswer is the error that results in ExitNo. It is empty if the output already explains the answer.
type negativeAnswer string

func (n negativeAnswer) Error() string { return string(n) }

// app holds the streams and the flags of one invocation.
type app struct {
	genericiooptions.IOStreams
	kubeconfig    *genericclioptions.ConfigFlags
	allNamespaces bool
	tracker       string
	otherKinds    []string
	peerFile      string
	peerContexts  map[string]string
	format        format
}

// Run carries out a command line and returns its exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	root := (&app{IOStreams: streams, kubeconfig: genericclioptions.NewConfigFlags(true)}).command()
	root.SetArgs(append([]string{}, args...))
	err := root.ExecuteContext(ctx)
	if err == nil {
		return ExitYes
	}
	prefix, code := "error: ", ExitError
	if _, negative := errors.AsType[negativeAnswer](err); negative {
		prefix, code = "", ExitNo
	}
	for line := range strings.Lines(err.Error()) {
		_, _ = fmt.Fprintln(streams.ErrOut, prefix+view.Escape(strings.TrimSpace(line)))
		prefix = ""
	}
	return code
}

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-echelon",
		Short:         "See and steer the scaling and the rollouts of multi-zone StatefulSets",
		Version:       version.Describe("kubectl-echelon"),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl echelon"},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usage(cmd, err.Error()) })

	flags := root.PersistentFlags()
	a.kubeconfig.AddFlags(flags)
	flags.StringVar(&a.tracker, "zone-tracker", config.DefaultTracker,
		"The ConfigMap that the operator's -zone-tracker.config-map-name names")
	flags.StringSliceVar(&a.otherKinds, "workloads", nil,
		"Further kinds to read as zones, such as deployments.apps. Those that a ledger lists are read anyway")
	flags.StringVar(&a.peerFile, "peers", "",
		"A kubeconfig for the other clusters of a group, as the operator has one. The default is your own")
	flags.StringToStringVar(&a.peerContexts, "peer-contexts", nil,
		"The context of each other cluster whose name is not that of its context, such as west=prod-west")
	root.AddCommand(a.status(), a.wait(), a.pause(), a.resume(), a.restart(), a.promote(), a.forget(),
		a.declareLost(), a.history(), a.undo(), a.check(), a.canEvict(), a.lint(), a.version())
	a.completeFlags(root)
	return root
}

// connected makes the RunE of a command that always needs a cluster.
func (a *app) connected(run func(context.Context, *session, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := a.connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), s, joinKind(args))
	}
}

func usage(cmd *cobra.Command, mistake string) error {
	return fmt.Errorf("%s; see %s --help", mistake, cmd.CommandPath())
}

// argCount checks the number of arguments. Its error says what the command takes.
func argCount(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usage(cmd, cmd.Name()+" takes "+what)
		}
		return nil
	}
}

func (a *app) addAllNamespaces(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
}

// namespace returns the namespace to work in, or "" for all namespaces.
func (a *app) namespace() (string, error) {
	if a.allNamespaces {
		return "", nil
	}
	namespace, _, err := a.kubeconfig.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}
