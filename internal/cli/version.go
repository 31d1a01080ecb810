package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/lint"
	"echelon.dev/echelon/internal/version"
)

// versionTimeout keeps a cluster that does not answer from delaying the output of the plugin's own version.
const versionTimeout = 10 * time.Second

// Versions is the result of the version command.
type Versions struct {
	Plugin    PluginVersion     `json:"plugin"`
	Operators []OperatorVersion `json:"operators"`
	// Note says why no operator is listed. It is empty with --client.
	Note string `json:"note,omitempty"`
}

// PluginVersion describes this program.
type PluginVersion struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// OperatorVersion describes a Deployment of Echelon or of rollout-operator.
type OperatorVersion struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Program   string `json:"program"`
	// Version is empty if neither the image nor a label tells it.
	Version  string `json:"version,omitempty"`
	Image    string `json:"image"`
	Replicas int    `json:"replicas"`
	Ready    int    `json:"ready"`
	// Outdated counts the pods of an earlier template, which may run another version.
	Outdated int `json:"outdated"`
}

func (a *app) version() *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the version of this plugin, and of the operator where the cluster shows it",
		Example: `  kubectl echelon version -n mimir
  kubectl echelon version --client -o json`,
		Args:              argCount(0, 0, "no arguments"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			versions := Versions{
				Plugin: PluginVersion{
					Version: version.Number(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
				},
				Operators: []OperatorVersion{},
			}
			if !clientOnly {
				operators, err := a.findOperators(cmd.Context())
				if err != nil {
					versions.Note = err.Error()
				}
				versions.Operators = append(versions.Operators, operators...)
			}
			return show(a, versions, writeVersions)
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "Show only the plugin's version, and contact no cluster")
	a.addAllNamespaces(cmd)
	a.addOutput(cmd)
	return cmd
}

// findOperators looks in the whole cluster if the namespace has no operator, since one may serve it from elsewhere.
func (a *app) findOperators(ctx context.Context) ([]OperatorVersion, error) {
	s, err := a.connect()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	operators, err := s.operatorsIn(ctx, s.namespace)
	if err == nil && len(operators) == 0 && s.namespace != "" {
		operators, err = s.operatorsIn(ctx, "")
		if apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("none runs in namespace %s, and you may not list the Deployments of all namespaces; "+
				"name the operator's with -n", s.namespace)
		}
	}
	if err == nil && len(operators) == 0 {
		return nil, errors.New("no Deployment has an image named echelon or rollout-operator")
	}
	return operators, err
}

func (s *session) operatorsIn(ctx context.Context, namespace string) (operators []OperatorVersion, err error) {
	deployments, err := s.apps.Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing Deployments: %w", err)
	}
	for _, deployment := range deployments.Items {
		for _, container := range deployment.Spec.Template.Spec.Containers {
			program, tag := lint.OperatorImage(container.Image)
			if program == "" {
				continue
			}
			// Under rollout-operator's chart with Echelon's image, the label has the version of the wrong program.
			if tag == "" && deployment.Labels["app.kubernetes.io/name"] == program {
				tag = deployment.Labels["app.kubernetes.io/version"]
			}
			status := deployment.Status
			operators = append(operators, OperatorVersion{
				Namespace: deployment.Namespace, Name: deployment.Name,
				Program: program, Version: tag, Image: container.Image,
				Replicas: int(status.Replicas), Ready: int(status.ReadyReplicas),
				Outdated: int(status.Replicas - status.UpdatedReplicas),
			})
			break
		}
	}
	return operators, nil
}

func writeVersions(w io.Writer, versions Versions, _ view.Style) error {
	lines := []string{"Plugin    " + version.Describe("kubectl-echelon")}
	for _, o := range versions.Operators {
		pods := fmt.Sprintf("%d/%d ready", o.Ready, o.Replicas)
		if o.Outdated > 0 {
			pods += fmt.Sprintf(", %d not yet updated", o.Outdated)
		}
		lines = append(lines, view.Escape(fmt.Sprintf("Operator  %s %s (Deployment %s/%s, %s)",
			o.Program, cmp.Or(o.Version, "of unknown version"), o.Namespace, o.Name, pods)))
	}
	if versions.Note != "" {
		lines = append(lines, "Operator  unknown: "+view.Escape(versions.Note))
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}
