package lint

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/display"
)

// checkFields finds the unknown fields in a decoded value, at any depth. The API server would drop them or refuse the
// object, depending on the client.
func (l *Linter) checkFields(check Check, origin Origin, path string, value any, schema reflect.Type) {
	if schema.Kind() == reflect.Pointer {
		schema = schema.Elem()
	}
	if items, isList := value.([]any); isList && schema.Kind() == reflect.Slice {
		for i, item := range items {
			l.checkFields(check, origin, fmt.Sprintf("%s[%d]", path, i), item, schema.Elem())
		}
	}
	given, _ := value.(map[string]any)
	if schema.Kind() != reflect.Struct || reflect.PointerTo(schema).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return
	}
	known := fieldsOf(schema)
	for _, key := range slices.Sorted(maps.Keys(given)) {
		field := strings.TrimPrefix(path+"."+display.Truncate(key), ".")
		if known[key] != nil {
			l.checkFields(check, origin, field, given[key], known[key])
			continue
		}
		names := slices.Sorted(maps.Keys(known))
		l.report(Error, check, origin, "%s is not a field of a %s; %s", field, origin.Kind,
			suggestionOr(key, names, "the fields there are "+strings.Join(names, ", ")))
	}
}

// fieldsOf returns the types of a struct's fields by their names in JSON.
func fieldsOf(schema reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range schema.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field.Type
		} else if field.Anonymous {
			maps.Copy(fields, fieldsOf(field.Type))
		}
	}
	return fields
}
