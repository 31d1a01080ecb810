package ledger

import (
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
)

// The file stands for the ledgers in clusters. A new field is added to it; none is ever changed or removed.
func TestFormat1OpensWhole(t *testing.T) {
	stored, err := os.ReadFile("../../testdata/ledger-v1.json")
	require.NoError(t, err)
	l, err := Decode(holding(string(stored)))
	require.NoError(t, err)
	require.Empty(t, unset(reflect.ValueOf(l), "Ledger"), "testdata/ledger-v1.json has to fill every field")

	data, err := Encode(l)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), data[DataKey])
	require.Equal(t, []group.Cause{group.Restart, group.Eviction, group.Downscale}, []group.Cause{l.Claims[0].Cause, l.Claims[1].Cause, l.Claims[2].Cause})
	require.Equal(t, group.OutsideWindow, l.Promotion.Gate)
}

// unset lists the paths of the values that are zero.
func unset(v reflect.Value, path string) (paths []string) {
	switch {
	case v.IsZero():
		return []string{path}
	case v.Kind() == reflect.Slice, v.Kind() == reflect.Map:
		for _, element := range v.Seq2() {
			paths = append(paths, unset(element, path+"[]")...)
		}
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for field, value := range v.Fields() {
			paths = append(paths, unset(value, path+"."+field.Name)...)
		}
	}
	return paths
}
