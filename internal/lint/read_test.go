package lint

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"
)

var invalidZone = zone{annotations: "rollout-max-unavailable: many"}.String()

func asJSON(t *testing.T, text string) string {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	return string(data)
}

func TestEveryFormOfInputGivesTheSameFinding(t *testing.T) {
	plain := service + "\n---\n" + invalidZone
	items := asJSON(t, service) + ",\n" + asJSON(t, invalidZone)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for name, test := range map[string]struct {
		text string
		line int
	}{
		"documents":         {plain, 6},
		"CRLF":              {strings.ReplaceAll(plain, "\n", "\r\n"), 6},
		"CR":                {strings.ReplaceAll(plain, "\n", "\r"), 6},
		"aliases":           {strings.Replace(plain, "{name: db}", "{name: &db db, labels: {a: *db}}", 1), 6},
		"a byte order mark": {"\ufeff" + plain, 6},
		"UTF-16":            {wide, 6},
		"empty documents":   {"---\n# Source: x\n---\n\n--- # none\nnull\n---\n{}\n---\n" + plain + "\n---\n", 15},
		"an end marker":     {service + "\n...\n---\n" + invalidZone + "\n...\n", 7},
		"a List":            {"apiVersion: v1\nkind: List\nitems: [" + items + "]", 1},
		"a List in a List":  {`{"kind": "List", "items": [{"kind": "List", "items": [` + items + "]}]}", 1},
		"a JSON array":      {"\ufeff[" + items + "]", 1},
		"a JSON stream":     {asJSON(t, service) + asJSON(t, invalidZone), 1},
		"a typed list": {service + "\n---\n" + `{"apiVersion": "apps/v1", "kind": "StatefulSetList", "items": [` +
			asJSON(t, strings.SplitN(invalidZone, "\n", 3)[2]) + "]}", 6},
	} {
		t.Run(name, func(t *testing.T) {
			requireMatching(t, list{fmt.Sprintf(`^in.yaml:%d error setting StatefulSet/db-a: .*"many"`, test.line)},
				run(t, test.text))
		})
	}
}

// longAliases is an object with aliases of a string of 256 KiB.
func longAliases(count int) string {
	return object("v1", "Secret", "s",
		"a: &a "+strings.Repeat("x", 256<<10)+"\nb: ["+strings.Repeat("*a, ", count)+"]")
}

func TestBadInputIsNamed(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for name, test := range map[string]struct {
		text string
		want list
	}{
		"a syntax error, which hides nothing else": {service + "\n---\na: b\n\tc: d\n---\n" + invalidZone,
			list{`^in.yaml:6 error input : is neither YAML nor JSON: line 7: `, `^in.yaml:9 error setting`}},
		"no kind":       {"replicas: 3", list{`^in.yaml:1 error input .*has no kind`}},
		"a plain value": {"hello", list{`is not a Kubernetes object`}},
		"no apiVersion": {"kind: StatefulSet\nmetadata: {name: a}", list{`StatefulSet/a: apiVersion is missing`}},
		"no name":       {"apiVersion: apps/v1\nkind: StatefulSet", list{`metadata.name is missing`}},
		"an object twice": {service + "\n---\n" + service,
			list{`^in.yaml:6 warning input Service/db: replaces the one at in.yaml:1`}},
		"a binary": {"\x7fELF\x00\x01", list{`is neither YAML nor JSON`}},
		"deeply nested Lists": {strings.Repeat(`{"kind": "List", "items": [`, 50) + strings.Repeat("]}", 50),
			list{`nested more than 8 deep`}},
		"deeply nested arrays":              {strings.Repeat("[", 100_000), list{`is neither YAML nor JSON: .*max depth`}},
		"aliases that expand exponentially": {bomb, list{`aliases expand the file to more than 32 MiB`}},
		"many aliases of a long string":     {longAliases(8000), list{`aliases expand the file to more than 32 MiB`}},
		"aliases that add up over documents": {strings.Repeat(longAliases(40)+"\n---\n", 10),
			list{`aliases expand the file to more than 32 MiB`}},
		"an alias inside its anchor": {"a: &a [*a]", list{`aliases expand`}},
		"a huge array": {"[" + strings.Repeat("1,", 500_000) + "1]",
			list{`more than 400000 lines and list items`}},
		"a long array": {"[" + strings.Repeat("{},", MaxItems) + "{}]",
			list{`more than 50000 documents and items`}},
		"a Markdown fence": {"```yaml\n" + service, list{`remove the Markdown fence`}},
		"tabs":             {"metadata:\n\tname: a", list{`indent YAML with spaces`}},
		"a no-break space": {"kind:\u00a0Service\nmetadata: {}", list{`replace the no-break spaces`}},
		"a misspelt kind": {strings.Replace(zoneA, "StatefulSet", "Statefulset", 1),
			list{`error input Statefulset/db-a: .*did you mean StatefulSet\?`}},
		"an unknown kind":    {object("apps/v1", "Zone", "a", ""), list{`warning input .*"Zone" is not a known kind`}},
		"a misspelt version": {strings.Replace(service, "v1", "V1", 1), list{`error input .*"V1" is not a version`}},
		"a kind in the wrong API group": {strings.Replace(zoneA, "apps/v1", "v1", 1),
			list{`error input .*did you mean "apps"\?`}},
		"a custom kind with a built-in name": {strings.Replace(zoneA, "apps/v1", "apps.example.com/v1", 1), nil},
	} {
		t.Run(name, func(t *testing.T) { requireMatching(t, test.want, run(t, test.text)) })
	}
	lines := run(t, strings.Repeat("a: {{ .Values.x }}: b\n---\n", 10_000))
	require.Len(t, lines, MaxSyntaxErrors+1)
	require.Contains(t, lines[MaxSyntaxErrors], "render it first")
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAStreamWithoutEndIsRefused(t *testing.T) {
	linter := &Linter{}
	linter.Read("stdin", io.MultiReader(strings.NewReader(service), endless{}))
	requireMatching(t, list{`^stdin error input : is larger than 32 MiB`}, describe(linter.Run(t.Context())))
}

func TestADirectoryIsSearched(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"base/db/zone.YML": invalidZone, "service.json": asJSON(t, service), "values.yaml": "replicas: 3",
		"README.md": "# [", ".git/config.yaml": "[",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	linter := &Linter{}
	linter.ReadPath(dir)
	linter.ReadPath(filepath.Join(dir, "absent.yaml"))
	requireMatching(t, list{`absent.yaml error input : cannot be read: no such file`, `base/db/zone.YML:1 error setting`,
		`values.yaml:1 warning input`},
		describe(linter.Run(t.Context())))
}

func FuzzRead(f *testing.F) {
	f.Add(strings.Join(list{mirroringZone, zoneB, service, selected, zoneBudget("db", ""), pdb("db", "minAvailable: 1"),
		hpa("apps/v1", "StatefulSet", "db-a"), installation("", "")}, "\n---\n"))
	f.Fuzz(func(t *testing.T, text string) {
		first, second := run(t, text), run(t, text)
		require.Equal(t, first, second, "the same input gives the same findings")
	})
}
