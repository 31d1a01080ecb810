package lint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	yamltree "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// limitError says that a document is over a limit on input.
type limitError string

func (e limitError) Error() string { return string(e) }

// decoder parses the documents of one file.
type decoder struct {
	// expanded is the size so far of the documents that have anchors, with their aliases expanded.
	expanded int
}

// decode parses a document as kubectl does. JSON objects can follow one another without a separator.
func (d *decoder) decode(document []byte) ([]json.RawMessage, error) {
	if values, err := decodeAll(json.NewDecoder(bytes.NewReader(document))); err == nil {
		return values, nil
	}
	if bytes.ContainsRune(document, '&') && bytes.ContainsRune(document, '*') {
		if err := d.checkAliases(document); err != nil {
			return nil, err
		}
	}
	return decodeAll(yaml.NewYAMLOrJSONDecoder(bytes.NewReader(document), len(document)))
}

func decodeAll(stream interface{ Decode(into any) error }) (values []json.RawMessage, err error) {
	for {
		var value json.RawMessage
		if err := stream.Decode(&value); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
}

// countEntries estimates the entries of a document's lists and mappings without parsing it, since a parser needs
// hundreds of bytes for each.
func countEntries(document []byte) int {
	entries := bytes.Count(document, []byte("\n"))
	for _, mark := range []string{",", "[", "{", "- -", "? "} {
		entries += bytes.Count(document, []byte(mark)) - bytes.Count(document, []byte(mark+"\n"))
	}
	return entries
}

// checkAliases refuses a document that is too large with its aliases expanded. It does not expand them.
func (d *decoder) checkAliases(document []byte) error {
	for stream := yamltree.NewDecoder(bytes.NewReader(document)); ; {
		var root yamltree.Node
		if err := stream.Decode(&root); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		anchors := anchorSizes{}
		if size := anchors.measure(&root); len(anchors) > 0 {
			d.expanded += size
		}
		if d.expanded > MaxFileSize {
			return limitError(fmt.Sprintf(
				"its aliases expand the file to more than %d MiB; use fewer of them, or split the file", MaxFileSize>>20))
		}
	}
}

// anchorSizes holds the expanded size of each node that has an anchor.
type anchorSizes map[*yamltree.Node]int

// measure returns roughly the bytes that a node takes with its aliases expanded, up to just over MaxFileSize.
func (sizes anchorSizes) measure(node *yamltree.Node) int {
	const perNode, tooLarge = 16, MaxFileSize + 1
	if node.Kind == yamltree.AliasNode {
		return sizes[node.Alias]
	}
	if node.Anchor != "" {
		sizes[node] = tooLarge // An alias inside its own anchor expands without end.
	}
	size := perNode + len(node.Value)
	for _, child := range node.Content {
		size = min(size+sizes.measure(child), tooLarge)
	}
	if node.Anchor != "" {
		sizes[node] = size
	}
	return size
}

// syntaxHints name the causes of a syntax error that are hard to see, or that the parser's message does not name.
var syntaxHints = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "; remove the Markdown fence (```)"},
	{regexp.MustCompile(`(?m)^ *\t+[\w-]`), "; indent YAML with spaces, not tabs"},
	{regexp.MustCompile(`(?m)(^ *|:)\x{a0}`), "; replace the no-break spaces (U+00A0) with plain ones"},
	{regexp.MustCompile(`(?m)^\s*//`), "; remove the comments that start with //"},
}

func syntaxHint(document []byte) string {
	for _, hint := range syntaxHints {
		if hint.pattern.Match(document) {
			return hint.advice
		}
	}
	return ""
}
