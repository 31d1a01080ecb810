package reason_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
)

func TestEveryCodeIsSpeltLikeItsConstantAndHasAMeaning(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "code.go", nil, 0)
	require.NoError(t, err)
	var declared []reason.Code
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok {
			if kind, ok := spec.Type.(*ast.Ident); ok && kind.Name == "Code" {
				declared = append(declared, reason.Code(spec.Names[0].Name))
			}
		}
	}
	require.ElementsMatch(t, declared, reason.Codes())
	for _, code := range declared {
		if code.Warning() || code.Stalls() || code.Gate() || code.Provisional() {
			require.NotEmpty(t, code.Next(), "%s tells the person on call what to do", code)
		}
	}
}

func TestARefusalSaysWhatToDoNext(t *testing.T) {
	down := reason.New(reason.OtherZoneDown, "a", "pod/b-0", "pod %s is missing", "b-0")
	require.EqualError(t, down, "pod b-0 is missing")
	require.Equal(t, "pod b-0 is missing; try again when that pod no longer counts as down", down.Advice())
	require.Equal(t, "remove the label", reason.New(reason.DownscaleForbidden, "a", "", "remove the label").Advice())

	require.True(t, down.Same(reason.New(reason.OtherZoneDown, "a", "pod/b-0", "pod b-0 is Pending")))
	require.False(t, down.Same(reason.New(reason.OtherZoneDown, "a", "pod/b-1", "pod b-0 is missing")))
}
