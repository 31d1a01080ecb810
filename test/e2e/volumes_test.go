package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func aboutClaims(r bed.Request) bool { return strings.Contains(r.Path, "/persistentvolumeclaims") }

func TestVolumesGrowOneClaimFirstAndThenZoneByZone(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	data := driver.Template("data", bed.Online)
	zones := bed.Zones{n.Zone("db", "a", 3, data), n.Zone("db", "b", 2, data)}.Settled()
	driver.AwaitCapacities("", "1Gi 1Gi 1Gi 1Gi 1Gi")
	require.NoError(t, zones[0].Scale(2)) // This retains a claim.
	zones.Settled()
	operator, observer := n.Start(), zones.Observe()
	zones.ListedIn("db")
	require.Empty(t, operator.Requests(aboutClaims), "no zone asks for a size yet")

	driver.Hold("data-")
	n.SetReady(zones[0].Pod(0), false)
	bed.Await(t, "the operator has seen the pod fail", func() bool {
		return operator.Metric(zoneSeries("ready_replicas", n, zones[0])) == 1
	})
	for _, z := range zones {
		z.Annotate(settings.KeyVolumeSize, "data=2048Mi")
	}
	awaitRequests := func(want string) {
		t.Helper()
		bed.Await(t, "the claims request "+want, func() bool { return driver.Requests("") == want })
	}
	awaitRequests("1Gi 2Gi 1Gi 1Gi 1Gi")
	n.SetReady(zones[0].Pod(0), true)
	awaitStatus(n, "db", `/db  Growing`, `VolumesGrowing in db-zone-a`, `volume data: 0/3 claims at 2Gi`)
	require.Contains(t, plugin(n, cli.ExitNo, "wait", "db", "--timeout=1s"), "db is Growing")
	require.Equal(t, "1Gi 2Gi 1Gi 1Gi 1Gi", driver.Requests(""))

	driver.Hold("data-db-zone-a-2", "data-db-zone-b")
	awaitRequests("2Gi 2Gi 2Gi 1Gi 1Gi")
	grown := strings.TrimSuffix(zoneSeries("grown_volume_claims", n, zones[0]), "}") + `,template="data"}`
	bed.Await(t, "the metric shows the progress", func() bool { return operator.Metric(grown) == 2 })
	_, report := operator.Get("/status.json")
	require.Equal(t, 3, decodeReport(t, report).Groups[0].Zones[0].Volumes[0].Claims)
	require.Equal(t, "2Gi 2Gi 2Gi 1Gi 1Gi", driver.Requests(""))

	driver.Hold()
	plugin(n, cli.ExitYes, "wait", "db")
	require.Equal(t, "2Gi 2Gi 2Gi 2Gi 2Gi", driver.Requests(""))

	require.NoError(t, zones[1].Scale(3))
	driver.AwaitCapacities("data-db-zone-b", "2Gi 2Gi 2Gi")
	require.Equal(t, []string{zones[0].Pod(0)}, observer.Damage().Order, "only the test took a pod down")
	requireSilence(t, operator)
}

func TestPodsRestartWithinTheBudgetForAnOfflineExpansion(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	data := driver.Template("data", bed.Offline)
	zones := bed.Zones{n.Zone("db", "a", 4, data), n.Zone("db", "b", 1, data)}.Settled()
	driver.AwaitCapacities("", "1Gi 1Gi 1Gi 1Gi 1Gi")
	require.NoError(t, zones[0].Scale(3))
	observer := zones.Settled().Observe()
	for _, z := range zones {
		z.Annotate(settings.KeyVolumeSize, "data=2Gi")
	}
	n.Start()

	driver.AwaitCapacities("", "2Gi 2Gi 2Gi 1Gi 2Gi")
	plugin(n, cli.ExitYes, "wait", "db")
	require.Equal(t, "2Gi 2Gi 2Gi 2Gi 2Gi", driver.Requests(""), "the retained claim grows when it is next mounted")
	bed.Await(t, "the observer has seen every restart", observer.Lost(4))
	requireWithin(t, observer, 1)
	require.ElementsMatch(t, []string{zones[0].Pod(0), zones[0].Pod(1), zones[0].Pod(2), zones[1].Pod(0)},
		observer.Damage().Order, "each pod restarts once")
	zones[0].AwaitEvent(reason.PodsRestarted, "for a file system to grow")
}

func TestAVolumeThatCannotGrowStopsTheWorkWithAReason(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	n.Start()
	start := func(n *bed.Namespace, name string, expansion bed.Expansion) (z *bed.Zone, claims string) {
		claims = "data-" + name + "-"
		z = bed.Zones{n.Zone(name, "a", 2, driver.Template("data", expansion))}.Settled()[0]
		driver.AwaitCapacities(claims, "1Gi 1Gi")
		return z, claims
	}
	inParallel(t, n, map[string]func(*bed.Namespace){
		"a class that cannot grow": func(n *bed.Namespace) {
			z, claims := start(n, "class", bed.Fixed)
			z.Annotate(settings.KeyVolumeSize, "data=2Gi")
			awaitStatus(n, "class", `/class  Blocked`, `VolumeRefused`, `support\s+resize`)
			require.Equal(n.T, "1Gi 1Gi", driver.Requests(claims))
			awaitLint(t, n, "StorageClass "+driver.Class(bed.Fixed)+" lacks allowVolumeExpansion")
		},
		"mistakes in the annotation": func(n *bed.Namespace) {
			z, claims := start(n, "typo", bed.Online)
			for value, text := range map[string]string{
				"data=2GB": "is not a quantity", "data=2Gi,wal=2Gi": "choose from data", "data=1G": "cannot shrink",
			} {
				z.Annotate(settings.KeyVolumeSize, value)
				z.AwaitEvent(reason.InvalidSetting, value, text)
			}
			require.Equal(n.T, "1Gi 1Gi", driver.Requests(claims))
			z.Annotate(settings.KeyVolumeSize, "data=3Gi")
			driver.AwaitCapacities(claims, "3Gi 3Gi")
			z.Annotate(settings.KeyVolumeSize, "data=2Gi")
			z.AwaitEvent(reason.VolumeCannotShrink, "has 3Gi")
			require.Equal(n.T, "3Gi 3Gi", driver.Requests(claims))
		},
		"a failed expansion": func(n *bed.Namespace) {
			z, claims := start(n, "failed", bed.Online)
			z.Annotate(settings.KeyVolumeSize, "data="+bed.TooLarge)
			z.AwaitEvent(reason.VolumeGrowthFailed, "the size is over the limit")
			require.Equal(n.T, bed.TooLarge+" 1Gi", driver.Requests(claims))
			z.Annotate(settings.KeyVolumeSize, "data=2Gi")
			server, err := n.Kube.Discovery().ServerVersion()
			require.NoError(n.T, err)
			if version.MustParse(server.GitVersion).AtLeast(version.MajorMinor(1, 32)) {
				driver.AwaitCapacities(claims, "2Gi 2Gi")
			} else {
				z.AwaitEvent(reason.VolumeRefused, "less than previous value")
			}
		},
	})
}

func TestAQuotaStopsTheGrowthUntilItIsRaised(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	z := bed.Zones{n.Zone("db", "a", 2, driver.Template("data", bed.Online))}.Settled()[0]
	driver.AwaitCapacities("", "1Gi 1Gi")
	n.Kubectl("create", "quota", "storage", "--hard=requests.storage=2500Mi")
	awaitRefusal(n, "exceeded quota", "patch", "pvc", "data-"+z.Pod(0),
		`-p={"spec": {"resources": {"requests": {"storage": "2Gi"}}}}`)
	z.Annotate(settings.KeyVolumeSize, "data=2Gi")
	operator := n.Start()

	z.AwaitEvent(reason.VolumeRefused, "data-"+z.Pod(0))
	awaitStatus(n, "db", `exceeded\s+quota`)
	require.Equal(t, "1Gi 1Gi", driver.Requests(""))
	require.Empty(t, operator.Requests(func(r bed.Request) bool { return aboutClaims(r) && r.Writes() && !r.DryRun }))
	require.NotContains(t, operator.Log(), "a permission is missing")
	n.Kubectl("patch", "quota", "storage", `-p={"spec": {"hard": {"requests.storage": "4Gi"}}}`)
	driver.AwaitCapacities("", "2Gi 2Gi")
}

func TestVolumesGrowOnceTheirPermissionsAreGranted(t *testing.T) {
	n := namespace(t)
	driver := n.Driver()
	n.Apply(stockRole)
	bindRole(n, "stock", "stock")
	grantAccount(n, "stock", "list,watch zoneawarepoddisruptionbudgets", "create,patch events",
		"get,create,update configmaps")
	z := bed.Zones{n.Zone("db", "a", 1, driver.Template("data", bed.Online), func(s *appsv1.StatefulSet) {
		s.Annotations[settings.KeyVolumeSize], s.Annotations[settings.KeyGrowVolumes] = "data=2Gi", "true"
	})}.Settled()[0]
	operator := n.Run(bed.Launch{Account: "stock"}).AwaitReady()

	z.AwaitEvent(reason.VolumeRefused, "grant the operator list, watch on persistentvolumeclaims")
	awaitLint(t, n, "lacks list, watch, patch on persistentvolumeclaims", "--service-account="+n.Name+":stock")
	grantAccount(n, "stock", "list,watch,patch persistentvolumeclaims")
	driver.AwaitCapacities("", "2Gi")

	z.AwaitEvent(reason.TemplateOutdated, "grant the operator create, delete, patch on statefulsets")
	require.Contains(t, plugin(n, cli.ExitYes, "wait", "db"), "is left out", "the claims have grown all the same")
	for _, permission := range []string{"list, watch on persistentvolumeclaims", "create, delete, patch on statefulsets"} {
		require.Equal(t, 1, strings.Count(operator.Log(), `missing" permission="`+permission), permission)
	}
	require.Empty(t, operator.Requests(func(r bed.Request) bool { return r.Method == http.MethodDelete }))

	grantAccount(n, "stock", "get,create secrets", "create,delete statefulsets")
	z.AwaitEvent(reason.Recreated, "data=2Gi")
}
