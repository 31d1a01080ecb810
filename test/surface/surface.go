// Package surface pins the names that users depend on, in the files of testdata/surface. Those files may only grow.
package surface

import (
	"encoding"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/test/project"
)

// Pin requires the names to be exactly the lines of testdata/surface/<list>.txt.
// With PIN=1 in the environment, it adds the new ones to that file. It never removes one.
func Pin(t *testing.T, list string, names []string) {
	t.Helper()
	path := project.Path("testdata", "surface", list+".txt")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	pinned := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })

	assert.Empty(t, without(pinned, names), "these %s are released, and have to keep working", list)
	added := without(names, pinned)
	if os.Getenv("PIN") == "" {
		assert.Empty(t, added, "these %s are new; to promise them to users, run this test with PIN=1", list)
		return
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(pinned, added))))
	//nolint:gosec // a file of the project
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o600))
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

// JSONFields lists the paths in the JSON of a type, each with the kind of its value.
func JSONFields[T any]() []string { return fields("", reflect.TypeFor[T]()) }

func fields(path string, t reflect.Type) (paths []string) {
	switch {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " string"}
	case t.Implements(reflect.TypeFor[json.Marshaler]()):
		return []string{path + " custom"}
	case t.Kind() == reflect.Pointer:
		return fields(path, t.Elem())
	case t.Kind() == reflect.Slice:
		return fields(path+"[]", t.Elem())
	case t.Kind() == reflect.Map:
		return fields(path+".*", t.Elem())
	case t.Kind() != reflect.Struct:
		return []string{path + " " + t.Kind().String()}
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "-" || !field.IsExported():
		case name == "" && field.Anonymous:
			paths = append(paths, fields(path, field.Type)...)
		case name == "":
			paths = append(paths, fields(path+"."+field.Name, field.Type)...)
		default:
			paths = append(paths, fields(path+"."+name, field.Type)...)
		}
	}
	return paths
}
