package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/lint"
)

func (a *app) lint() *cobra.Command {
	var paths []string
	var account string
	var strict bool
	cmd := &cobra.Command{
		Use:   "lint [-f FILE|DIRECTORY|-]...",
		Short: "Find mistakes in a live namespace, or in manifests without a cluster",
		Example: `  kubectl echelon lint -n mimir
  kubectl echelon lint -f manifests/
  helm template mimir ./chart | kubectl echelon lint -f - --strict`,
		// The shell turns -f *.yaml into one value and many arguments.
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			linter := &lint.Linter{Namespace: *a.kubeconfig.Namespace, Workloads: a.otherKinds}
			paths = append(paths, args...)
			if len(paths) > 0 {
				err = a.collectFiles(linter, paths)
			} else {
				err = a.collectCluster(cmd.Context(), linter)
			}
			if err != nil {
				return err
			}
			linter.Account, err = parseAccount(account)
			if err != nil {
				return err
			}
			result := linter.Run(cmd.Context())
			if err := errors.Join(cmd.Context().Err(), show(a, result, writeFindings)); err != nil {
				return err
			}
			if result.Errors > 0 || (strict && result.Warnings > 0) {
				return negativeAnswer("")
			}
			return nil
		},
	}
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "A file, a directory to search, or - for the standard input")
	cmd.Flags().BoolP("recursive", "R", true, "Directories are always searched to any depth")
	cobra.CheckErr(cmd.Flags().MarkHidden("recursive"))
	cmd.Flags().StringVar(&account, "service-account", "",
		"The operator's account, as NAME or NAMESPACE:NAME, where its Deployment is not among the objects read")
	cmd.Flags().BoolVar(&strict, "strict", false, "Fail on warnings too")
	a.addAllNamespaces(cmd)
	a.addOutput(cmd)
	return cmd
}

func (a *app) collectFiles(linter *lint.Linter, paths []string) error {
	for _, path := range paths {
		if path == "-" {
			linter.Read("stdin", a.In)
		} else {
			linter.ReadPath(path)
		}
	}
	// A template that rendered to nothing must not be reported as free of mistakes.
	if linter.Empty() {
		return fmt.Errorf("found no Kubernetes object in %s", display.Truncate(strings.Join(paths, ", ")))
	}
	return nil
}

func (a *app) collectCluster(ctx context.Context, linter *lint.Linter) error {
	s, err := a.connect()
	if err != nil {
		return fmt.Errorf("%w; to check manifests without a cluster, give -f", err)
	}
	linter.Namespace = cmp.Or(s.namespace, linter.Namespace)
	if err := linter.ReadCluster(ctx, s.forLint(), s.namespace); err != nil {
		return err
	}
	listed, err := s.kindsInLedgers(ctx)
	linter.Workloads = append(linter.Workloads, listed...)
	return err
}

func (s *session) forLint() *lint.Live {
	return &lint.Live{
		Dynamic: s.dynamic, Core: s.core, Reviews: s.authorization, References: s.references, Kind: s.otherKind,
		ReadPeers: s.readPeersForLint,
	}
}

func parseAccount(text string) (lint.Account, error) {
	if text == "" {
		return lint.Account{}, nil
	}
	isSeparator := func(r rune) bool { return r == ':' || r == '/' }
	switch parts := strings.FieldsFunc(strings.TrimPrefix(text, "system:serviceaccount:"), isSeparator); len(parts) {
	case 1:
		return lint.Account{Name: parts[0]}, nil
	case 2:
		return lint.Account{Namespace: parts[0], Name: parts[1]}, nil
	}
	return lint.Account{}, fmt.Errorf("--service-account: %q is not an account; write NAME or NAMESPACE:NAME",
		display.Truncate(text))
}

// writeFindings starts each finding with file:line:, which editors and CI systems turn into a link.
func writeFindings(w io.Writer, result lint.Result, style view.Style) error {
	var text strings.Builder
	for _, f := range result.Findings {
		tone := view.Yellow
		if f.Severity == lint.Error {
			tone = view.Red
		}
		for _, part := range []string{
			view.Escape(f.Place()), style.Paint(tone, string(f.Severity)), style.Paint(view.Bold, view.Escape(f.Object())),
		} {
			if part != "" {
				text.WriteString(part + ": ")
			}
		}
		text.WriteString(view.Escape(f.Message) + " " + style.Paint(view.Faint, "["+string(f.Check)+"]") + "\n")
	}
	_, err := fmt.Fprintf(w, "%s%s and %s in %s\n", &text,
		display.Count(result.Errors, "error"), display.Count(result.Warnings, "warning"),
		display.Count(result.Objects, "object"))
	return err
}
