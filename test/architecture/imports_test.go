// Package architecture_test checks the product's source against the rules in docs/architecture.md.
package architecture_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/test/project"
)

const module = "echelon.dev/echelon/"

// source is a file of the product.
type source struct {
	*ast.File
	path string
}

// pkg returns the package's directory, which for all but the programs is relative to internal/.
func (s source) pkg() string { return strings.TrimPrefix(path.Dir(s.path), "internal/") }

func (s source) imports() (paths []string) {
	for _, spec := range s.Imports {
		paths = append(paths, strings.Trim(spec.Path.Value, `"`))
	}
	return paths
}

// product parses the files under cmd/ and internal/, apart from tests.
func product(t *testing.T) (files []source) {
	t.Helper()
	for _, root := range []string{"cmd", "internal"} {
		require.NoError(t, fs.WalkDir(os.DirFS(project.Path()), root, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			mode := parser.ParseComments | parser.SkipObjectResolution
			file, err := parser.ParseFile(token.NewFileSet(), project.Path(name), nil, mode)
			files = append(files, source{file, name})
			return err
		}))
	}
	return files
}

// packageRows returns each package's row in the table of packages. The top row is 0.
func packageRows(t *testing.T) map[string]int {
	t.Helper()
	page, err := os.ReadFile(project.Path("docs", "architecture.md"))
	require.NoError(t, err)
	_, table, found := strings.Cut(string(page), "| Under `internal/` |")
	require.True(t, found, "docs/architecture.md has no table of packages")
	table, _, _ = strings.Cut(table, "\n\n")
	rows, quoted := map[string]int{}, regexp.MustCompile("`([^`]+)`")
	for row, line := range strings.Split(table, "\n")[2:] {
		for _, name := range quoted.FindAllStringSubmatch(strings.Split(line, "|")[1], -1) {
			require.NotContains(t, rows, name[1], "the table lists a package twice")
			rows[name[1]] = row
		}
	}
	return rows
}

func TestTheTableOfPackagesListsExactlyThoseThatExist(t *testing.T) {
	existing := map[string]bool{}
	for _, file := range product(t) {
		if strings.HasPrefix(file.path, "internal/") {
			existing[file.pkg()] = true
		}
	}
	require.Equal(t, slices.Sorted(maps.Keys(existing)), slices.Sorted(maps.Keys(packageRows(t))))
}

func TestNoPackageImportsOneFromAHigherRowOrFromTheTests(t *testing.T) {
	rows := packageRows(t)
	for _, file := range product(t) {
		for _, imported := range file.imports() {
			assert.False(t, strings.HasPrefix(imported, module+"test/"), "%s imports %s", file.path, imported)
			if name, internal := strings.CutPrefix(imported, module+"internal/"); internal {
				assert.GreaterOrEqual(t, rows[name], rows[file.pkg()], "%s imports %s from a higher row", file.path, name)
			}
		}
	}
}

func TestOnlyTheWorkloadPackagesImportTheStatefulSetAPI(t *testing.T) {
	for _, file := range product(t) {
		if !strings.HasPrefix(file.path, "internal/workload/") {
			assert.NotContains(t, file.imports(), "k8s.io/api/apps/v1", file.path)
		}
	}
}
