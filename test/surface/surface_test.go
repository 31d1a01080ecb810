package surface_test

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/lint"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/webhook"
	"echelon.dev/echelon/test/surface"
)

// The labels and annotations are pinned in internal/settings, the queue's metrics in internal/controller, and the other
// metrics in test/e2e.

func TestTheOperatorsFlagsAndTheirDefaultsStay(t *testing.T) {
	var usage strings.Builder
	_, err := config.Parse([]string{"-help"}, &usage)
	require.Error(t, err)
	var flags []string
	flagLines := regexp.MustCompile(`(?m)^  (-\S+).*\n.*?( \(default .*\))?$`)
	for _, match := range flagLines.FindAllStringSubmatch(usage.String(), -1) {
		flags = append(flags, match[1]+match[2])
	}
	surface.Pin(t, "flags", flags)
}

// helpSection returns the lines under a heading of a command's help.
func helpSection(t *testing.T, heading string, command ...string) string {
	t.Helper()
	streams, _, out, _ := genericiooptions.NewTestIOStreams()
	require.Equal(t, cli.ExitYes, cli.Run(t.Context(), append(command, "--help"), streams))
	_, section, found := strings.Cut(out.String(), "\n"+heading+":\n")
	require.True(t, found, "the help of %q has no %s", command, heading)
	section, _, _ = strings.Cut(section, "\n\n")
	return section
}

func TestThePluginsCommandsAndTheirFlagsStay(t *testing.T) {
	var lines []string
	commands := helpSection(t, "Available Commands")
	for _, command := range regexp.MustCompile(`(?m)^  (\S+)`).FindAllStringSubmatch(commands, -1) {
		lines = append(lines, command[1])
		flags := helpSection(t, "Flags", command[1])
		for _, flag := range regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)`).FindAllStringSubmatch(flags, -1) {
			lines = append(lines, command[1]+" "+flag[1])
		}
	}
	surface.Pin(t, "commands", lines)
}

func TestTheWebhooksRoutesStay(t *testing.T) {
	surface.Pin(t, "webhooks", slices.Collect(maps.Keys(new(webhook.Webhooks).Routes())))
}

func TestTheReasonCodesStay(t *testing.T) {
	var codes []string
	for _, code := range reason.Codes() {
		codes = append(codes, string(code))
	}
	surface.Pin(t, "reasons", codes)
}

func TestTheFieldsOfTheJSONStay(t *testing.T) {
	surface.Pin(t, "json-status", surface.JSONFields[status.Report]())
	surface.Pin(t, "json-can-evict", surface.JSONFields[view.Evictions]())
	surface.Pin(t, "json-lint", surface.JSONFields[lint.Result]())
	surface.Pin(t, "json-version", surface.JSONFields[cli.Versions]())
	surface.Pin(t, "json-ledger", surface.JSONFields[ledger.Ledger]())
}

// schema is the part of a JSON schema that names keys.
type schema struct {
	Ref         string `json:"$ref"`
	Properties  map[string]schema
	Items       *schema
	Definitions map[string]schema
}

func (s schema) keys(path string, root schema) (keys []string) {
	if s.Ref != "" {
		keys = root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")].keys(path, root)
	}
	if s.Items != nil {
		keys = append(keys, s.Items.keys(path+"[]", root)...)
	}
	for name, property := range s.Properties {
		keys = append(keys, path+"."+name)
		keys = append(keys, property.keys(path+"."+name, root)...)
	}
	return keys
}

func TestTheChartsValuesStay(t *testing.T) {
	text, err := os.ReadFile("../../deploy/chart/values.schema.json")
	require.NoError(t, err)
	var root schema
	require.NoError(t, json.Unmarshal(text, &root))
	surface.Pin(t, "chart-values", root.keys("", root))
}
