package lint

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"echelon.dev/echelon/internal/display"
)

// The limits on input.
const (
	MaxFileSize  = 32 << 20
	MaxListDepth = 8
	// MaxEntries is the number of lines and list items in one document.
	MaxEntries = 400_000
	// MaxItems is the number of documents and items of Lists in one file.
	MaxItems = 50_000
	// MaxSyntaxErrors is the number of unparsable documents after which the rest of a file is skipped.
	MaxSyntaxErrors = 20
)

// ReadPath collects the objects of a file, or of the YAML and JSON files below a directory.
func (l *Linter) ReadPath(path string) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		l.readFile(path, Error)
		return
	}
	// The callback reports every error, and returns none.
	_ = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch file := filepath.Join(path, name); {
		case err != nil:
			l.unreadable(file, err)
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			l.readFile(file, Warning)
		}
		return nil
	})
}

// Read collects the objects of a stream.
func (l *Linter) Read(name string, stream io.Reader) { l.read(name, stream, Error) }

// Empty reports whether the input so far had neither an object nor a mistake.
func (l *Linter) Empty() bool {
	return len(l.manifests) == 0 && !slices.ContainsFunc(l.findings, func(f Finding) bool { return f.Severity == Error })
}

func (l *Linter) unreadable(file string, err error) {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	l.report(Error, CheckInput, Origin{File: file}, "cannot be read: %v", err)
}

func (l *Linter) readFile(path string, nonObjectSeverity Severity) {
	file, err := os.Open(path)
	if err != nil {
		l.unreadable(path, err)
		return
	}
	defer func() { _ = file.Close() }()
	l.read(path, file, nonObjectSeverity)
}

// read collects the objects of a stream. The caller chooses the severity for a document that is not a Kubernetes
// object, since a directory may hold other files too.
func (l *Linter) read(name string, stream io.Reader, nonObjectSeverity Severity) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop)), MaxFileSize+1))
	if err != nil {
		l.unreadable(name, err)
		return
	}
	if len(text) > MaxFileSize {
		l.report(Error, CheckInput, Origin{File: name}, "is larger than %d MiB; split it, and give each part with -f",
			MaxFileSize>>20)
		return
	}
	// YAML also ends a line at a lone CR, which the reader of documents does not.
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	file := &fileReader{Linter: l, nonObjectSeverity: nonObjectSeverity}
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for origin := (Origin{File: name, Line: 1}); !file.stopped; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			l.report(Error, CheckInput, origin, "%s; give --- a line of its own", display.Truncate(err.Error()))
			return
		}
		file.readDocument(document, origin)
		origin.Line += bytes.Count(document, []byte("\n")) + 1
	}
}

// fileReader holds how much of its limits a file has used.
type fileReader struct {
	*Linter
	decoder
	nonObjectSeverity Severity
	items, broken     int
	stopped           bool
}

// stop reports why the rest of the file is not read.
func (f *fileReader) stop(origin Origin, format string, args ...any) {
	f.report(Error, CheckInput, origin, format, args...)
	f.stopped = true
}

func (f *fileReader) readDocument(document []byte, origin Origin) {
	if countEntries(document) > MaxEntries {
		f.stop(origin, "has more than %d lines and list items in one document; separate its objects with ---", MaxEntries)
		return
	}
	values, err := f.decode(document)
	if limit, exceeded := errors.AsType[limitError](err); exceeded {
		f.stop(origin, "%s", limit)
		return
	}
	if err != nil {
		f.reportSyntax(document, origin)
		return
	}
	if len(values) == 0 {
		values = append(values, nil) // An empty document counts toward MaxItems too.
	}
	for _, value := range values {
		f.unpack(value, origin, metaOfItems{}, 0)
	}
}

func (f *fileReader) reportSyntax(document []byte, origin Origin) {
	// Parse the document again at its position in the file, so that the error has the line that an editor shows.
	_, err := new(decoder).decode(append(bytes.Repeat([]byte("\n"), origin.Line-1), document...))
	cause := strings.TrimPrefix(strings.TrimPrefix(fmt.Sprint(err), "error converting YAML to JSON: "), "yaml: ")
	f.report(Error, CheckInput, origin, "is neither YAML nor JSON: %s%s", display.Truncate(cause), syntaxHint(document))
	f.broken++
	if f.broken == MaxSyntaxErrors {
		f.stop(origin, "the rest of the file is not read after %d such documents; if it is a template, render it first",
			f.broken)
	}
}

// metaOfItems holds the apiVersion and the kind, which the items of a typed list leave out.
type metaOfItems struct{ apiVersion, kind string }

// unpack collects an object, or the objects of a List or an array.
func (f *fileReader) unpack(value json.RawMessage, origin Origin, inherited metaOfItems, depth int) {
	if f.stopped {
		return
	}
	f.items++
	if f.items > MaxItems {
		f.stop(origin, "has more than %d documents and items of Lists; split it, and give each part with -f", MaxItems)
		return
	}
	if depth > MaxListDepth {
		f.report(Error, CheckInput, origin, "has Lists nested more than %d deep; flatten them", MaxListDepth)
		return
	}
	var list struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Items      []json.RawMessage `json:"items"`
	}
	// An empty document is treated as an empty array.
	if len(value) == 0 || json.Unmarshal(value, &list.Items) == nil ||
		(json.Unmarshal(value, &list) == nil && strings.HasSuffix(list.Kind, "List") &&
			(list.Kind == "List" || list.Items != nil)) {
		for _, item := range list.Items {
			f.unpack(item, origin, metaOfItems{list.APIVersion, strings.TrimSuffix(list.Kind, "List")}, depth+1)
		}
		return
	}
	object := &unstructured.Unstructured{}
	if err := unmarshal(value, &object.Object); err != nil {
		f.report(f.nonObjectSeverity, CheckInput, origin, "is not a Kubernetes object, but a plain value")
		return
	}
	if object.GetKind() == "" && inherited.kind != "" {
		object.SetAPIVersion(inherited.apiVersion)
		object.SetKind(inherited.kind)
	}
	switch {
	case len(object.Object) == 0:
	case object.GetKind() == "":
		f.report(f.nonObjectSeverity, CheckInput, origin, "is not a Kubernetes object, because it has no kind")
	default:
		f.manifests = append(f.manifests, located[*unstructured.Unstructured]{origin, object})
	}
}
