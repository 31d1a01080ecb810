package e2e

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/cert"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

const distVersion = "1.2.3-test"

var fullRelease = flag.Bool("full-release", false,
	"Check every architecture, FIPS and a build from an empty cache, which takes minutes.")

func runIn(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	return bed.Output(t, cmd)
}

// runMake runs make at a low priority, since the other tests measure time.
func runMake(t *testing.T, dir string, args ...string) {
	t.Helper()
	runIn(t, dir, append([]string{"nice", "make"}, args...)...)
}

// builds is what a release holds.
type builds struct {
	arches []string
	fips   bool
}

// hostBuild needs only the packages that make build compiles too.
var hostBuild = builds{arches: []string{runtime.GOARCH}}

func (b builds) make(t *testing.T, checkout string, variables ...string) (dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "a release")
	runMake(t, checkout, append([]string{"dist", "DIST=" + dir, "VERSION=" + distVersion,
		"ARCHES=" + strings.Join(b.arches, ","), fmt.Sprint("FIPS=", b.fips)}, variables...)...)
	return dir
}

// cloneProject commits the files that git does not ignore to a new repository, and clones that by its URL.
func cloneProject(t *testing.T) (dir string) {
	t.Helper()
	origin, dir := t.TempDir(), t.TempDir()
	runIn(t, origin, "git", "init", "--bare")
	git := []string{
		"git", "--git-dir=" + origin, "--work-tree=.",
		"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false",
	}
	runIn(t, bed.Path(), append(git, "add", "--all")...)
	runIn(t, bed.Path(), append(git, "commit", "--message=Snapshot")...)
	runIn(t, dir, "git", "clone", "file://"+origin, ".")
	return dir
}

// ociObject has the fields of an index, a manifest and a configuration.
// The archive is read without the library that wrote it.
type ociObject struct {
	Digest, Architecture, OS string
	Annotations              map[string]string
	Manifests, Layers        []ociObject
	Platform, Config         *ociObject
	User                     string
	Entrypoint               []string
}

// unpackImage checks a release's image for each architecture, and returns the entry point of the host's.
func (b builds) unpackImage(t *testing.T, dist, tag string) string {
	t.Helper()
	layout := t.TempDir()
	runIn(t, layout, "tar", "-xf", filepath.Join(dist, "echelon-"+tag+".oci.tar"))
	blob := func(o *ociObject) string {
		return filepath.Join(layout, "blobs", strings.Replace(o.Digest, ":", "/", 1))
	}
	read := func(path, digest string) (o ociObject) {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Contains(t, []string{"", fmt.Sprintf("sha256:%x", sha256.Sum256(data))}, digest)
		require.NoError(t, json.Unmarshal(data, &o))
		return o
	}
	follow := func(o *ociObject) ociObject { return read(blob(o), o.Digest) }

	index := &read(filepath.Join(layout, "index.json"), "").Manifests[0]
	require.Equal(t, tag, index.Annotations["org.opencontainers.image.ref.name"])
	entries, programs := follow(index).Manifests, map[string]string{}
	require.Len(t, entries, len(b.arches))
	for i, arch := range b.arches {
		require.Equal(t, &ociObject{OS: "linux", Architecture: arch}, entries[i].Platform)
		image, root := follow(&entries[i]), t.TempDir()
		for _, layer := range image.Layers {
			runIn(t, root, "tar", "-xzf", blob(&layer))
		}
		roots, err := cert.CertsFromFile(filepath.Join(root, "etc/ssl/certs/ca-certificates.crt"))
		require.NoError(t, err)
		require.Greater(t, len(roots), 50)

		settings := follow(image.Config).Config
		require.Equal(t, "65532:65532", settings.User)
		require.Len(t, settings.Entrypoint, 1)
		programs[arch] = filepath.Join(root, settings.Entrypoint[0])
		requireStatic(t, programs[arch], arch)
		runIn(t, dist, "cmp", programs[arch], "echelon-"+tag+"-linux-"+arch)
		runIn(t, root, "cmp", programs[arch], "usr/bin/rollout-operator")
	}
	version := runIn(t, dist, programs[runtime.GOARCH], "-version")
	require.Contains(t, version, "echelon "+distVersion+" ")
	require.Equal(t, tag != distVersion, strings.Contains(version, "FIPS 140"), version)
	return programs[runtime.GOARCH]
}

func requireStatic(t *testing.T, path, arch string) {
	t.Helper()
	program, err := elf.Open(path)
	require.NoError(t, err)
	require.Equal(t, map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch], program.Machine)
	require.Nil(t, program.Section(".interp"), "the image has no loader")
	require.NoError(t, program.Close())
}

func TestARelease(t *testing.T) {
	t.Parallel()
	release, tags := hostBuild, []string{distVersion}
	if *fullRelease {
		release, tags = builds{arches: []string{"amd64", "arm64"}, fips: true}, append(tags, distVersion+"-fips")
	}
	dist := release.make(t, bed.Path())
	checked := runIn(t, dist, "sha256sum", "--check", "SHA256SUMS")
	commands, err := os.ReadDir(bed.Path("cmd"))
	require.NoError(t, err)
	require.Equal(t, len(tags)*(len(commands)*len(release.arches)+1)+1, strings.Count(checked, ": OK"),
		"programs, images and the chart:\n%s", checked)

	pluginFile := "./kubectl-echelon-" + distVersion + "-linux-" + runtime.GOARCH
	require.Contains(t, runIn(t, dist, pluginFile, "--version"), distVersion)

	for _, tag := range tags {
		t.Run(tag+" mirrors, rolls and guards with the chart's arguments and permissions", func(t *testing.T) {
			useRelease(t, namespace(t), filepath.Join(dist, "echelon-"+distVersion+".tgz"), release.unpackImage(t, dist, tag))
		})
	}

	t.Run("the release is the same from a clone, and installs from there", func(t *testing.T) {
		n := namespace(t)
		clone := cloneProject(t)
		again := release.make(t, clone)
		runIn(t, again, "sha256sum", "--check", filepath.Join(dist, "SHA256SUMS"))
		zones := bed.Zones{n.Zone("db", "a", 1, bed.Mirror(n.Template("db", 2)))}
		installChart(n, filepath.Join(clone, "deploy", "chart"), "webhooks: {enabled: false}")
		n.RunDeployment("echelon", release.unpackImage(t, again, distVersion))
		bed.Await(t, "the zone follows", zones.At(2))
	})

	if *fullRelease {
		t.Run("the release is the same from an empty build cache", func(t *testing.T) {
			t.Parallel()
			again := hostBuild.make(t, cloneProject(t), "GOCACHE="+t.TempDir())
			for _, command := range commands {
				program := command.Name() + "-" + distVersion + "-linux-" + runtime.GOARCH
				runIn(t, again, "cmp", program, filepath.Join(dist, program))
			}
		})
	}
}

func TestBadReleaseSettingsAreNamed(t *testing.T) {
	t.Parallel()
	for variable, says := range map[string]string{
		"VERSION=v1":       `-version: "v1" cannot be`,
		"ARCHES=amd64,386": `-arches: "386" is none of`,
		"FIPS=yes":         `"yes" for -fips`,
	} {
		dir := t.TempDir()
		out, err := exec.CommandContext(t.Context(), "make", "-C", bed.Path(), "dist", "DIST="+dir, variable).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), says)
		require.NoError(t, os.Remove(dir), "nothing is written")
	}
}

func useRelease(t *testing.T, n *bed.Namespace, chart, binary string) {
	t.Helper()
	deep, flat := n.Kind("Pool"), n.Kind("Fleet")
	deep.SpecPath, deep.StatusPath = "spec.size", "status.members"
	flat.ClusterScoped, flat.NoStatusSubresource = true, true
	n.Install(deep)
	n.Install(flat)
	n.Kubectl("create", "deployment", "web", "--image=web:v1")
	port := installChart(n, chart, `
references:
  - {apiGroup: $NS.example.com, resource: pools}
  - {apiGroup: $NS.example.com, resource: fleets, clusterScoped: true, statusSubresource: false}
  - {apiGroup: apps, resource: deployments}
webhooks:
  noDownscale:
    extraResources: [{apiGroup: $NS.example.com, resource: pools, replicasPath: .spec.size}]`)
	require.Equal(t, "echelon:"+distVersion,
		n.Kubectl("get", "deployment", "echelon", "-o=jsonpath={.spec.template.spec.containers[0].image}"))
	elected := n.RunDeployment("echelon", binary)
	bed.Await(t, "the first replica leads", func() bool { return elected.Metric("echelon_leader") == 1 })
	standby := n.RunDeployment("echelon", binary)
	n.Route("echelon", port, standby, elected)
	awaitCreatable(n)
	kept := n.Zone("kept", "a", 1, bed.Label(settings.KeyNoDownscale, "true"))
	awaitRefusal(n, "remove the label", "scale", "statefulset", kept.Name, "--replicas=0")

	t.Log("it mirrors")
	ref := n.Template("db", 3)
	zones := n.Group("db", 3, bed.Mirror(ref), bed.Prepare("1s"))
	ref.Scale(2)
	bed.Await(t, "the zones shrink through the webhooks", zones.At(2))
	bed.Await(t, "the status comes back", ref.Shows(2))
	require.Len(t, n.App.Prepared(bed.PathShutdown), 3)
	pool := n.Reference(deep, "db").Create(2)
	for name, other := range map[string]*bed.Reference{"pool": pool, "fleet": n.Reference(flat, "db").Create(2)} {
		bed.Await(t, "a zone follows the "+name, bed.Zones{n.Zone(name, "a", 1, bed.Mirror(other))}.At(2))
		bed.Await(t, "its status comes back", other.Shows(2))
	}
	web := n.Zone("web", "a", 0, bed.Annotation(settings.KeyMirrorAPIVersion, "apps/v1"),
		bed.Annotation(settings.KeyMirrorKind, "Deployment"), bed.Annotation(settings.KeyMirrorName, "web"))
	bed.Await(t, "a zone follows a Deployment", bed.Zones{web}.At(1))

	t.Log("it rolls")
	require.NoError(t, n.Budget("db", bed.JSON{}))
	observer := zones.Settled().Observe()
	zones.Deploy("app:v2")
	zones[2].AwaitEvent(reason.RolloutComplete)
	requireWithin(t, observer, 1)

	t.Log("it guards, also after an upgrade")
	n.Helm("webhooks: {timeoutSeconds: 12}", "upgrade", "echelon", chart, "--reuse-values")
	require.ErrorContains(t, kept.Scale(0), "remove the label")
	require.NoError(t, pool.Patch(bed.Nested("metadata.labels", bed.JSON{settings.KeyNoDownscale: "true"})))
	require.ErrorContains(t, pool.Patch(bed.Nested("spec.size", 1)), "remove the label")
	require.ErrorContains(t, pool.Patch(bed.Nested("spec.replicas", 1), "scale"), "remove the label")
	require.ErrorContains(t, n.Budget("bad", bed.JSON{"podNamePartitionRegex": "db-.*"}), "has no capture group")
	zones.Settled()
	bed.Await(t, "an eviction is admitted", func() bool { return n.Evict(zones[0].Pod(0)) == nil })
	n.SetReady(zones[2].Pod(1), false)
	require.True(t, apierrors.IsTooManyRequests(n.Evict(zones[1].Pod(0))))
	n.Kubectl("label", "zpdb", "db", settings.KeyGuardDeletes+"=true")
	awaitRefusal(n, "deletion of pod "+n.Name+"/"+zones[1].Pod(0), "delete", "pod", zones[1].Pod(0))
	n.Apply(keptConfigMap)
	awaitRefusal(n, "the label "+settings.KeyNoDelete, "delete", "configmap", "kept")
	web.Annotate(settings.KeyOwner, "enforce")
	bed.Await(t, "an increase is turned back", func() bool {
		return strings.HasSuffix(n.Kubectl("patch", "statefulset", web.Name, `-p={"spec": {"replicas": 5}}`,
			"--dry-run=server", "-o=jsonpath=={.spec.replicas}"), "=1")
	})

	series := zoneSeries("replicas", n, zones[0])
	require.Equal(t, []float64{2, -1}, []float64{elected.Metric(series), standby.Metric(series)},
		"the dashboard sums over replicas")
	requireNothingForbidden(t, elected)
	requireNothingForbidden(t, standby)
	n.Helm("", "uninstall", "echelon")
}
