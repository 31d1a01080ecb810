package rolloutgroup_test

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/rolloutgroup"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestEachMistakeNamesItsField(t *testing.T) {
	check := func(text string) string { return gt.Checks("safeToStop: {" + text + "}") }
	http := func(text string) string { return check("http: {port: 80, " + text + "}") }
	const at = "spec.checks.safeToStop"
	for spec, want := range map[string]string{
		"selector: {}": "spec.selector: it is empty",
		"selector: {matchExpressions: [{key: a, operator: Is}]}": "spec.selector: ",
		"topologyKey: a zone": "spec.topologyKey: ",
		"defaults: {labels: {echelon.dev/no-delete: 'true'}}":    "spec.defaults.labels: echelon.dev/no-delete works only on",
		"defaults: {labels: {rollout-group: other}}":             "spec.defaults.labels: rollout-group is given by",
		"defaults: {labels: {echelon.dev/zone-soak: 1m}}":        "move it to spec.defaults.annotations",
		"defaults: {annotations: {echelon.dev/zone-soke: 1m}}":   "did you mean the annotation echelon.dev/zone-soak",
		"defaults: {annotations: {echelon.dev/zone-soak: '10'}}": "zone-soak has a value that is not a duration",
		"defaults: {annotations: {team: storage}}":               "team is not one of Echelon's settings",
		check(""):                                                 at + ": give exactly one",
		check("query: up, exec: {command: [a]}"):                  at + ": give exactly one",
		check("http: {}"):                                         at + ".http.port: ",
		check("http: {port: 70000}"):                              at + ".http.port: ",
		http("method: CONNECT"):                                   at + ".http.method: ",
		http("scheme: ftp"):                                       at + ".http.scheme: ",
		http("path: 'http://other/health'"):                       at + ".http.path: ",
		http("path: '//other/health'"):                            at + ".http.path: ",
		http("path: '/%zz'"):                                      at + ".http.path: ",
		http(`headers: {X-Key: "a\nb"}`):                          at + ".http.headers: ",
		http("secretName: other/secret"):                          at + ".http.secretName: ",
		http("body: " + strings.Repeat("x", 9000)):                at + ".http.body: it is longer",
		check("exec: {command: []}"):                              at + ".exec.command: it is empty",
		check("exec: {command: [valkey-cli ping]}"):               at + ".exec.command: it runs with no shell",
		check("query: up, expect: {body: a}"):                     at + ".expect: ",
		check("http: {port: 80}, expect: {status: 0}"):            at + ".expect.status: ",
		check("exec: {command: [a]}, expect: {status: [0, 404]}"): at + ".expect.status: ",
		check("http: {port: 80}, expect: {body: '(?=a)'}"):        at + ".expect.body: it is not an RE2",
		check("query: up, from: Leader"):                          at + ".from: ",
		check("query: up, timeout: 1m"):                           at + ".timeout: ",
		gt.Checks("isLeader: {query: up, from: Peers}"):           "spec.checks.isLeader.from: ",
		gt.Checks(gt.StepDown):                                    "spec.checks.stepDown: it runs only on a leader",
		gt.Checks(gt.IsLeader, "stepDown: {query: up}"):           "spec.checks.stepDown.query: ",
	} {
		require.ErrorContains(t, gt.RolloutGroupOf("db", spec).Err, want, spec)
	}
	require.ErrorContains(t, gt.RolloutGroupOf(strings.Repeat("a", 64)).Err, "metadata.name: ")
	require.ErrorContains(t, rolloutgroup.Decode([]byte(`{"spec":{"quorum":"yes"}}`)).Err, "spec.quorum: a string is not")
}

func TestACheckAsPeopleTypeItIsTheSameAsACleanOne(t *testing.T) {
	parse := func(text string) rolloutgroup.Check {
		g := gt.RolloutGroupOf("db", gt.Checks("caughtUp: "+text))
		require.NoError(t, g.Err)
		g.CaughtUp.Digest = [32]byte{}
		return *g.CaughtUp
	}
	require.Equal(t,
		parse("{http: {port: 80, path: /ok, method: GET, scheme: HTTPS}, expect: {status: [204]}, from: Peers, timeout: 5s}"),
		parse("{http: {port: ' 80', path: 'ok ', method: get, scheme: https}, expect: {status: '204'}, from: peers}"))
}

func TestTheDigestCoversTheNameAndTheWholeSpec(t *testing.T) {
	digests := map[[32]byte]bool{}
	for _, g := range []*rolloutgroup.Group{
		gt.RolloutGroupOf("db", gt.Checks(gt.CaughtUp)), gt.RolloutGroupOf("db", gt.Checks(gt.CaughtUp)),
		gt.RolloutGroupOf("other", gt.Checks(gt.CaughtUp)), gt.RolloutGroupOf("db", gt.Checks(gt.SafeToStop)),
		gt.RolloutGroupOf("db", gt.Checks(gt.CaughtUp), "selector: {matchLabels: {a: b}}"),
	} {
		digests[g.Checks()[0].Digest] = true
	}
	require.Len(t, digests, 4)
}

// An approval that an earlier release has stored holds only while the digest of the same spec stays the same.
func TestTheDigestOfASpecStays(t *testing.T) {
	const stored = `prod/db {"quorum":true,"checks":{"isLeader":{"exec":{"command":["role"]},"expect":{"body":"^a"}}}}`
	g := gt.RolloutGroupOf("db", gt.Quorum, gt.Checks("isLeader: {exec: {command: [role]}, expect: {body: ^a}}"))
	require.Equal(t, sha256.Sum256([]byte(stored)), g.Digest)
}

func TestEveryRecipeIsValid(t *testing.T) {
	files, err := filepath.Glob("../../recipes/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		var object rolloutgroup.Object
		require.NoError(t, yaml.UnmarshalStrict(text, &object), file)
		require.NoError(t, rolloutgroup.Parse(&object).Err, file)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"metadata":{"name":"db"},"spec":{"checks":{"caughtUp":{"http":{"port":"a"},"expect":{"status":[200]}}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		g := rolloutgroup.Decode([]byte(text))
		for _, check := range g.Checks() {
			require.True(t, check.Timeout > 0 && (check.HTTP != nil || check.Exec != nil || check.Query != ""))
		}
		if g.Err != nil {
			require.NotContains(t, g.Err.Error(), "\n")
		}
	})
}
