package workload

import (
	"encoding/json"
	"maps"
	"slices"
	"unique"
)

// Label is one key with its value. Equal labels share their memory, and compare as fast as pointers.
type Label = unique.Handle[Pair]

// Pair is the text of a Label.
type Pair struct{ Key, Value string }

// Labels are an object's labels, or a selector's matchLabels, in key order.
type Labels []Label

// LabelsOf converts a map to Labels.
func LabelsOf(labels map[string]string) Labels {
	if len(labels) == 0 {
		return nil
	}
	all := make(Labels, 0, len(labels))
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		all = append(all, unique.Make(Pair{key, labels[key]}))
	}
	return all
}

// Selects reports whether an object carries every one of these labels.
func (l Labels) Selects(object Labels) bool {
	for _, label := range l {
		if !slices.Contains(object, label) {
			return false
		}
	}
	return true
}

// Map converts the labels to a map.
func (l Labels) Map() map[string]string {
	labels := make(map[string]string, len(l))
	for _, label := range l {
		labels[label.Value().Key] = label.Value().Value
	}
	return labels
}

// MarshalJSON writes the labels as Kubernetes does.
func (l Labels) MarshalJSON() ([]byte, error) { return json.Marshal(l.Map()) }

// UnmarshalJSON reads what MarshalJSON wrote.
func (l *Labels) UnmarshalJSON(text []byte) error {
	var labels map[string]string
	err := json.Unmarshal(text, &labels)
	*l = LabelsOf(labels)
	return err
}

// Lookup returns the value of a key, and whether the key is there.
func (l Labels) Lookup(key string) (string, bool) {
	for _, label := range l {
		if pair := label.Value(); pair.Key == key {
			return pair.Value, true
		}
	}
	return "", false
}

// Get returns the value of a key, or "".
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

// Has reports whether the key is there. Together with Get and Lookup, it lets a label selector match Labels.
func (l Labels) Has(key string) bool {
	_, found := l.Lookup(key)
	return found
}
