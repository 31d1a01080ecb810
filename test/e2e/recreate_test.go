package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	bed "echelon.dev/echelon/test/testbed"
)

// recreatingChart has no election, so that a restarted operator need not wait for its own Lease.
const recreatingChart = "{volumes: {grow: true, recreate: true}, extraArgs: [-leader-elect=false]}"

// hardToRecreate gives a zone all that could make its recreation fail, or lose its claims.
func hardToRecreate(s *appsv1.StatefulSet) {
	s.Annotations[settings.KeyGrowVolumes], s.Labels[settings.KeyNoDelete] = "true", "true"
	s.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
		WhenDeleted: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
		WhenScaled:  appsv1.RetainPersistentVolumeClaimRetentionPolicyType,
	}
}

// identities lists the zones' pods and claims by UID, with the deletion time of any that is on its way out.
func identities(n *bed.Namespace) string {
	return n.Kubectl("get", "pods,pvc", "--selector=name",
		`-o=jsonpath={range .items[*]}{.metadata.name} {.metadata.uid} {.metadata.deletionTimestamp}{"\n"}{end}`)
}

func templateSize(z *bed.Zone) string {
	return z.Get().Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String()
}

func storedCopy(n *bed.Namespace, z *bed.Zone) string {
	return n.Kubectl("get", "configmap", workload.CopyName(z.Name), "--ignore-not-found", `-o=jsonpath={.data.copy\.json}`)
}

func TestAHelmUpgradeWithALargerSizeEndsWithTheNewTemplateAndTheSamePods(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	runChart(t, n, recreatingChart)
	chart := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	files := map[string]string{"Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}"}
	for _, zone := range []string{"a", "b"} {
		text := manifest(t, n.Manifest("db", zone, 2, driver.Template("data", bed.Online), hardToRecreate))
		files["templates/"+zone+".yaml"] = strings.NewReplacer(
			"1Gi", "{{ .Values.size }}", "app:v1", "{{ .Values.image }}").Replace(text)
	}
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(chart, name), []byte(text), 0o600))
	}
	n.Helm("{size: 1Gi, image: 'app:v1'}", "install", "db", chart)
	zones := n.Existing("db-zone-a", "db-zone-b").Settled()
	driver.AwaitCapacities("", "1Gi 1Gi 1Gi 1Gi")
	before := identities(n)
	require.Equal(t, 8, strings.Count(before, "\n"))
	requireNoDrift := func() {
		t.Helper()
		// The claim templates are one atomic field, so any manager but Helm conflicts over their defaults.
		out, err := n.TryKubectl(n.Helm("", "get", "manifest", "db"), "diff", "--server-side", "--force-conflicts", "-f=-")
		require.NoError(t, err, out)
	}

	driver.Hold("data-")
	n.Helm("{size: 2Gi, image: 'app:v1'}", "upgrade", "db", chart)
	require.Equal(t, "1Gi", templateSize(zones[0]))
	require.Equal(t, "data=2Gi", zones[0].Get().Annotations[settings.KeyVolumeSize])
	out, err := n.TryKubectl(n.Helm("", "get", "manifest", "db"),
		"apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f=-")
	require.NoError(t, err)
	require.Contains(t, out, "Warning: Echelon keeps the claim templates of db-zone-a")

	driver.Hold()
	plugin(n, cli.ExitYes, "wait", "db")
	for _, z := range zones {
		require.Equal(t, "2Gi", templateSize(z))
		require.Empty(t, storedCopy(n, z))
	}
	driver.AwaitCapacities("", "2Gi 2Gi 2Gi 2Gi")
	require.Equal(t, before, identities(n))
	zones.Settled().ListedIn("db")
	requireNoDrift()
	awaitRefusal(n, "no-delete", "delete", "statefulset", zones[0].Name, "--cascade=orphan")

	t.Log("Helm still manages its fields, and cannot shrink the volumes")
	n.Helm("{size: 2Gi, image: 'app:v2'}", "upgrade", "db", chart)
	_, err = n.TryHelm("{size: 1Gi, image: 'app:v2'}", "upgrade", "db", chart)
	require.ErrorContains(t, err, "a volume cannot shrink to 1Gi")
}

// stopBefore refuses every write of that method to a path with that part, apart from dry runs. The function that it
// returns waits for the first of them, and kills the operator there.
func stopBefore(t *testing.T, operator *bed.Operator, method, part string) (crash func()) {
	t.Helper()
	var reached atomic.Bool
	operator.Inject(func(r bed.Request) bed.Fault {
		if r.Method != method || r.DryRun || !strings.Contains(r.Path, part) {
			return bed.Deliver
		}
		reached.Store(true)
		return bed.Refuse
	})
	return func() {
		t.Helper()
		bed.Await(t, "the operator sends "+method+" to "+part, reached.Load)
		operator.Kill()
	}
}

func TestARecreationSurvivesACrashAtEveryStep(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	operator := runChart(t, n, recreatingChart)
	// Without a group, nothing but its pods is left of the zone while its StatefulSet is gone.
	sts := n.Manifest("db", "a", 2, driver.Template("data", bed.Online), hardToRecreate, bed.Unlabelled)
	_, err := n.TryKubectl(manifest(t, sts), "apply", "--server-side", "--field-manager=deployer", "-f=-")
	require.NoError(t, err)
	z := n.Existing(sts.Name).Settled()[0]
	driver.AwaitCapacities("", "1Gi 1Gi")
	before, uid := identities(n), z.Get().UID
	runUntil := func(method, part string) {
		t.Helper()
		crash := stopBefore(t, operator, method, part)
		operator.Launch()
		crash()
	}

	t.Log("after the copy is stored")
	crash := stopBefore(t, operator, http.MethodDelete, "/statefulsets")
	z.Annotate(settings.KeyVolumeSize, "data=2Gi")
	crash()
	require.Contains(t, storedCopy(n, z), `"manager":"deployer"`)
	require.Equal(t, uid, z.Get().UID)

	t.Log("after the delete, of a StatefulSet that was edited meanwhile")
	z.Annotate("example.com/edited", "true")
	runUntil(http.MethodPost, "/statefulsets")
	require.Empty(t, n.Kubectl("get", "statefulset", z.Name, "--ignore-not-found"))

	t.Log("after the creation")
	runUntil(http.MethodPatch, "/statefulsets")
	require.NotEqual(t, uid, z.Get().UID)
	require.NotEmpty(t, storedCopy(n, z))

	t.Log("after the managers are restored")
	runUntil(http.MethodPut, workload.CopyName(z.Name))

	operator.Inject(nil)
	operator.Launch()
	z.AwaitEvent(reason.Recreated, "data=2Gi")
	require.Empty(t, storedCopy(n, z))
	require.Equal(t, "2Gi", templateSize(z))
	require.Equal(t, "true", z.Get().Annotations["example.com/edited"])
	bed.Zones{z}.Settled()
	require.Equal(t, before, identities(n))
	require.Contains(t, n.Kubectl("get", "statefulset", z.Name, "--show-managed-fields",
		`-o=jsonpath={.metadata.managedFields[?(@.manager=="deployer")].fieldsV1.f:spec}`), "f:volumeClaimTemplates")
	bed.Await(t, "the StatefulSet owns its claims again", func() bool {
		owners := driver.Claims("")[1].OwnerReferences
		return len(owners) == 1 && owners[0].UID == z.Get().UID
	})
}

func TestOnlyASignedCopyIsCreatedAndOnlyOverItsPods(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	data := driver.Template("data", bed.Online)
	zones := bed.Zones{n.Zone("db", "a", 1, data, hardToRecreate), n.Zone("db", "b", 1, data)}.Settled()
	z, holder := zones[0], workload.CopyName(zones[0].Name)
	operator := n.Start()
	zones.ListedIn("db")
	crash := stopBefore(t, operator, http.MethodPost, "/statefulsets")
	z.Annotate(settings.KeyVolumeSize, "data=2Gi")
	crash()
	operator.Inject(nil)
	signed := storedCopy(n, z)
	store := func(document string) {
		patch, err := json.Marshal(bed.JSON{"data": bed.JSON{workload.CopyKey: document}})
		require.NoError(t, err)
		n.Kubectl("patch", "configmap", holder, "-p="+string(patch))
	}
	require.Contains(t, plugin(n, cli.ExitNo, "wait", "db", "--timeout=1s"), "db-zone-a is being recreated")
	require.Contains(t, plugin(n, cli.ExitYes, "forget", "zone/"+z.Name), "ConfigMap "+holder+" holds a copy")

	store(strings.ReplaceAll(signed, "app:v1", "app:edited"))
	operator.Launch()
	zones.AwaitEvent(reason.CopyNotRestored, "its signature is not the operator's")

	n.Kubectl("delete", "pod", z.Pod(0))
	store(signed)
	zones.AwaitEvent(reason.CopyNotRestored, "none of the pods that it recorded is left")
	awaitLint(t, n, "holds a copy of StatefulSet "+z.Name)
	require.Empty(t, n.Kubectl("get", "statefulset", z.Name, "--ignore-not-found"))
	require.Nil(t, driver.Claims("")[0].DeletionTimestamp)
}

func TestAStatefulSetThatCouldNotBeCreatedAgainIsNotDeleted(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	z := bed.Zones{n.Zone("db", "a", 1, driver.Template("data", bed.Online), hardToRecreate)}.Settled()[0]
	uid := z.Get().UID
	n.StartGuarding()
	n.Kubectl("create", "quota", "sets", "--hard=count/statefulsets.apps=0")
	bed.Await(t, "the quota is in force", func() bool {
		_, err := n.TryKubectl(manifest(t, n.Manifest("db", "b", 1)), "create", "--dry-run=server", "-f=-")
		return err != nil && strings.Contains(err.Error(), "exceeded quota")
	})

	t.Log("the webhook configuration of rollout-operator is enough to accept the size")
	n.Kubectl("patch", "statefulset", z.Name, "--type=json",
		`-p=[{"op": "replace", "path": "`+workload.TemplateSizePointer(0)+`", "value": "2Gi"}]`)
	z.AwaitEvent(reason.RecreationFailed, "a dry run of its creation is refused", "exceeded quota")
	require.Equal(t, uid, z.Get().UID)
	require.Empty(t, storedCopy(n, z))
}
