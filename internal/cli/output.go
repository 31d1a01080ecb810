package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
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
	if *f = format(strings.ToLower(text)); *f != asJSON && *f != asYAML {
		return errors.New("write json or yaml")
	}
	return nil
}

func (a *app) addOutput(cmd *cobra.Command) {
	cmd.Flags().VarP(&a.format, "output", "o", "Print data in place of text")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(asJSON), string(asYAML)}, cobra.ShellCompDirectiveNoFileComp)))
}

// show prints a result in the chosen format.
func show[T any](a *app, result T, text func(io.Writer, T, view.Style) error) error {
	if a.format == "" {
		return text(a.Out, result, a.screen().Style)
	}
	data, err := json.MarshalIndent(result, "", "  ")
	if data = append(data, '\n'); err == nil && a.format == asYAML {
		data, err = yaml.JSONToYAML(data)
	}
	if err == nil {
		_, err = a.Out.Write(data)
	}
	return err
}

// screen is the standard output. It has no height unless it is a terminal that can be redrawn.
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

// say prints what was done.
func (a *app) say(format string, args ...any) {
	_, _ = fmt.Fprintln(a.Out, view.Safe(fmt.Sprintf(format, args...)))
}

// note prints progress and warnings, apart from the result.
func (a *app) note(format string, args ...any) {
	_, _ = fmt.Fprintln(a.ErrOut, view.Safe(fmt.Sprintf(format, args...)))
}

// news returns a function that notes a line unless it has just done so.
func (a *app) news() func(line string) {
	var last string
	return func(line string) {
		if line != last {
			a.note("%s", line)
		}
		last = line
	}
}
