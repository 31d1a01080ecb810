package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	lua "github.com/yuin/gopher-lua"
	"sigs.k8s.io/yaml"

	bed "echelon.dev/echelon/test/testbed"
)

// argoHealth runs the shipped script on an object. Argo CD does not run here. Its interpreter does, with only the
// base and table libraries, so that the script fails here if it needs one that Argo CD turns off.
func argoHealth(t bed.T, object map[string]any) (health, message string) {
	t.Helper()
	vm := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer vm.Close()
	vm.SetContext(t.Context())
	for name, open := range map[string]lua.LGFunction{lua.BaseLibName: lua.OpenBase, lua.TabLibName: lua.OpenTable} {
		require.NoError(t, vm.CallByParam(lua.P{Fn: vm.NewFunction(open), Protect: true}, lua.LString(name)))
	}
	require.Equal(t, lua.LNil, vm.GetGlobal(lua.StringLibName))

	vm.SetGlobal("obj", luaValue(vm, object))
	require.NoError(t, vm.DoString(projectFile(t, "deploy", "argocd", "health.lua")))
	result, isTable := vm.Get(-1).(*lua.LTable)
	require.True(t, isTable, "the script returns %s", vm.Get(-1))
	return lua.LVAsString(result.RawGetString("status")), lua.LVAsString(result.RawGetString("message"))
}

func luaValue(vm *lua.LState, value any) lua.LValue {
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case bool:
		return lua.LBool(value)
	case int64:
		return lua.LNumber(value)
	case float64:
		return lua.LNumber(value)
	case []any:
		table := vm.NewTable()
		for _, item := range value {
			table.Append(luaValue(vm, item))
		}
		return table
	case map[string]any:
		table := vm.NewTable()
		for key, item := range value {
			table.RawSetString(key, luaValue(vm, item))
		}
		return table
	}
	return lua.LNil
}

func TestArgoCDsHealthScriptJudgesEachStatus(t *testing.T) {
	t.Parallel()
	const (
		unseen  = "Echelon has yet to see this spec"
		ready   = `conditions: [{type: Ready, status: "True", message: all up}, {type: Stalled, status: "False"}]`
		waiting = `conditions: [{type: Ready, status: "False", message: a cause}, {type: Stalled, status: "False"}]`
		stalled = `conditions: [{type: Ready, status: "False"}, {type: Stalled, status: "True", message: a crash}]`
	)
	for _, test := range []struct{ status, health, message string }{
		{"null", "Progressing", unseen},
		{"{observedGeneration: -1}", "Progressing", unseen},
		{"{observedGeneration: 1, state: Settled, " + ready + "}", "Progressing", unseen},
		{"{observedGeneration: 1, state: Stalled, " + stalled + "}", "Progressing", unseen},
		{"{observedGeneration: 2}", "Progressing", ""},
		{"{observedGeneration: 2, state: Settled, " + ready + "}", "Healthy", "all up"},
		{"{observedGeneration: 2, state: Settled, " + waiting + "}", "Progressing", "a cause"},
		{"{observedGeneration: 2, state: Rolling, " + waiting + "}", "Progressing", "a cause"},
		{"{observedGeneration: 2, state: Scaling, " + waiting + "}", "Progressing", "a cause"},
		{"{observedGeneration: 2, state: Degraded, " + waiting + "}", "Progressing", "a cause"},
		{"{observedGeneration: 2, state: Blocked, " + waiting + "}", "Progressing", "a cause"},
		{"{observedGeneration: 2, state: Paused, " + waiting + "}", "Suspended", "a cause"},
		{"{observedGeneration: 2, state: Paused, " + stalled + "}", "Degraded", "a crash"},
		{"{observedGeneration: 2, state: Stalled, " + stalled + "}", "Degraded", "a crash"},
	} {
		var object map[string]any
		require.NoError(t, yaml.Unmarshal([]byte("{metadata: {generation: 2}, status: "+test.status+"}"), &object))
		health, message := argoHealth(t, object)
		require.Equal(t, []string{test.health, test.message}, []string{health, message}, test.status)
	}
}
