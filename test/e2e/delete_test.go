package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/zpdb"
	bed "echelon.dev/echelon/test/testbed"
)

func TestNoDeleteAlsoSaysWhyANamespaceStays(t *testing.T) {
	n := namespace(t)
	// The webhook's Service has to outlive the namespace under test.
	home := plane.Namespace(t)
	tls, ca := home.CertificateFlags()
	home.Admit(ca, home.Start(tls...))
	home.Kubectl("patch", "validatingwebhookconfiguration", home.Name, "--type=strategic",
		`-p={"webhooks": [{"name": "no-delete.`+home.Name+`.example.com", `+
			`"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "`+n.Name+`"}}}]}`)
	n.Kubectl("create", "configmap", "schema")
	n.Kubectl("label", "configmap", "schema", settings.KeyNoDelete+"=True")
	bed.Await(t, "a delete is refused", func() bool {
		out, _ := n.TryKubectl("", "delete", "configmap", "schema", "--dry-run=server")
		return strings.Contains(out, "remove the label")
	})

	n.Kubectl("delete", "namespace", n.Name, "--wait=false")
	bed.Await(t, "the namespace says what holds it", func() bool {
		return strings.Contains(n.Kubectl("get", "namespace", n.Name, "-o=jsonpath={.status.conditions}"),
			"deletion of configmaps "+n.Name+"/schema is not allowed: the label "+settings.KeyNoDelete)
	})
	n.Kubectl("label", "configmap", "schema", settings.KeyNoDelete+"-")
	n.Kubectl("delete", "configmap", "schema", "--ignore-not-found")
}

func TestABudgetCanGuardDirectDeletes(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	zones := n.Group("db", 2, bed.Mirror(ref))
	require.NoError(t, n.Budget("db", bed.JSON{}))
	n.StartGuarding()
	tryDelete := func(pod string, flags ...string) (out string) {
		out, _ = n.TryKubectl("", append([]string{"delete", "pod", pod, "--wait=false"}, flags...)...)
		return out
	}
	n.SetReady(zones[0].Pod(0), false)
	require.Contains(t, tryDelete(zones[1].Pod(0), "--dry-run=server"), "deleted", "without the label")
	n.Kubectl("label", zpdb.Resource.Resource, "db", settings.KeyGuardDeletes+"=true")
	bed.Await(t, "with the label, a second zone stays up", func() bool {
		return strings.Contains(tryDelete(zones[1].Pod(0), "--dry-run=server"), "pod db-zone-a-0 is not Ready")
	})
	require.Contains(t, tryDelete(zones[0].Pod(0)), "deleted", "the pod that is down may go")
	bed.Await(t, "it is replaced", zones.On("app:v1"))

	observer := zones.Observe()
	zones.Deploy("app:v2")
	bed.Await(t, "Echelon's own deletes pass", zones.On("app:v2"))
	requireWithin(t, observer, 1)
	ref.Scale(1)
	bed.Await(t, "the zones shrink", zones.At(1))
	zones.Settled() // the StatefulSet controller's and the kubelet's deletes pass too
}
