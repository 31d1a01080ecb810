package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
	yamltree "go.yaml.in/yaml/v3"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/cli/view"
)

// format is the value of -o. It is empty for text.
type format string

const (
	asJSON format = "json"
	asYAML format = "yaml"
)

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "json|yaml" }

func (f *format) Set(text string) error {
	*f = format(strings.ToLower(text))
	if *f != asJSON && *f != asYAML {
		return errors.New("write json or yaml")
	}
	return nil
}

func (a *app) addOutput(cmd *cobra.Command) {
	cmd.Flags().VarP(&a.format, "output", "o", "Print data in place of text")
	formats := cobra.FixedCompletions([]string{string(asJSON), string(asYAML)}, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", formats))
}

// show prints a result in the chosen format.
func show[T any](a *app, result T, text func(io.Writer, T, view.Style) error) error {
	if a.format == "" {
		return text(a.Out, result, a.screen().Style)
	}
	data, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	data = append(jsonString.ReplaceAllFunc(data, truncateJSONString), '\n')
	if a.format == asYAML {
		data, err = toYAML(data)
	} else {
		data = escapeHidden(data, jsonEscape)
	}
	if err == nil {
		_, err = a.Out.Write(data)
	}
	return err
}

// maxFieldSize is the most bytes of one string that -o prints. Only text that a user put on an object gets near it.
const maxFieldSize = 8 << 10

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

func truncateJSONString(quoted []byte) []byte {
	var text string
	if len(quoted) <= maxFieldSize || json.Unmarshal(quoted, &text) != nil || len(text) <= maxFieldSize {
		return quoted
	}
	short, _ := json.Marshal(strings.ToValidUTF8(text[:maxFieldSize], "") + "...") // A string always encodes.
	return short
}

// isHidden reports whether a terminal may act on a character or hide it, as with C1 controls and bidi overrides.
func isHidden(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }

// escapeHidden escapes the hidden characters of a document, in which they may occur only between double quotes.
func escapeHidden(document []byte, escape func(rune) string) []byte {
	escaped := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if isHidden(r) {
			escaped = append(escaped, escape(r)...)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

func jsonEscape(r rune) string {
	if utf16.RuneLen(r) == 2 {
		high, low := utf16.EncodeRune(r)
		return fmt.Sprintf(`\u%04x\u%04x`, high, low)
	}
	return fmt.Sprintf(`\u%04x`, r)
}

func yamlEscape(r rune) string {
	if utf16.RuneLen(r) == 2 {
		return fmt.Sprintf(`\U%08X`, r)
	}
	return fmt.Sprintf(`\u%04X`, r)
}

// toYAML converts JSON. The converter parses it as YAML, which allows no raw control characters, and it writes some
// hidden characters raw, in strings without quotes.
func toYAML(data []byte) ([]byte, error) {
	data, err := yaml.JSONToYAML(escapeHidden(data, yamlEscape))
	if err != nil || !bytes.ContainsFunc(data, isHidden) {
		return data, err
	}
	var root yamltree.Node
	if err := yamltree.Unmarshal(data, &root); err != nil {
		return nil, err
	}
	quoteHidden(&root)
	var quoted bytes.Buffer
	encoder := yamltree.NewEncoder(&quoted)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = errors.Join(encoder.Encode(&root), encoder.Close())
	return escapeHidden(quoted.Bytes(), yamlEscape), err
}

func quoteHidden(node *yamltree.Node) {
	if strings.ContainsFunc(node.Value, isHidden) {
		node.Style = yamltree.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteHidden(child)
	}
}

// screen describes the standard output. Its height is 0 unless it is a terminal that can be redrawn.
type screen struct {
	view.Style
	height int
}

func (a *app) screen() screen {
	file, isFile := a.Out.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return screen{}
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return screen{}
	}
	return screen{view.Style{Colour: os.Getenv("NO_COLOR") == "", Width: width}, height}
}

// printResult tells the user, on the standard output, what was done.
func (a *app) printResult(format string, args ...any) {
	_, _ = fmt.Fprintln(a.Out, view.Escape(fmt.Sprintf(format, args...)))
}

// printNote writes progress and warnings to the standard error, so that they stay apart from the result.
func (a *app) printNote(format string, args ...any) {
	_, _ = fmt.Fprintln(a.ErrOut, view.Escape(fmt.Sprintf(format, args...)))
}

// printNotes says what a command has done without, because the user may not read it.
func (a *app) printNotes(state *clusterState) {
	for _, note := range state.sortedNotes() {
		a.printNote("%s", note)
	}
}

// progressPrinter returns a function that prints a line as a note, unless it repeats the previous line.
func (a *app) progressPrinter() func(line string) {
	var last string
	return func(line string) {
		if line != last {
			a.printNote("%s", line)
		}
		last = line
	}
}
