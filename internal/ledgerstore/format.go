// Package ledgerstore keeps each group's ledger in a ConfigMap. Every change is a compare-and-swap, which is what keeps
// replicas from acting on the same budget.
package ledgerstore

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
)

const (
	// Version is the format that this release writes, and the newest that it reads.
	Version = 1
	// DataKey is the ConfigMap's one key.
	DataKey = "ledger.json"
	// MaxSize leaves a margin to the 1 MiB that a ConfigMap holds.
	MaxSize = 900 << 10
)

// ID names a ledger's ConfigMap.
type ID struct {
	Namespace, Name string
	// Cluster is the first cluster of a group that spans clusters, even if that is this one. It is otherwise empty.
	Cluster string
}

// In names the ledger that a group has if that cluster is its first.
func (id ID) In(cluster string) ID {
	id.Cluster = cluster
	return id
}

// OfGroup names a group's ledger.
func OfGroup(key group.Key) ID {
	if key.Ungrouped {
		return ID{Namespace: key.Namespace, Name: configMapName(key.Name) + ".statefulset"}
	}
	return ID{Namespace: key.Namespace, Name: configMapName(key.Name)}
}

// OfBudget names the ledger of a budget that spans groups.
func OfBudget(namespace, budget string) ID {
	return ID{Namespace: namespace, Name: configMapName(budget) + ".zpdb"}
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// configMapName uses a text that is a DNS label as it is. Any other text is sanitized, and gets a dot and a hash. A DNS
// label has no dot, so the two kinds of name cannot collide.
func configMapName(text string) string {
	if len(validation.IsDNS1123Label(text)) == 0 {
		return "echelon-" + text
	}
	hash := sha256.Sum256([]byte(text))
	plain := notInName.ReplaceAllString(strings.ToLower(text), "-")
	prefix := strings.TrimRight("echelon-"+plain[:min(len(plain), validation.DNS1123LabelMaxLength)], "-")
	return prefix + "." + hex.EncodeToString(hash[:6])
}

// ErrUnreadable marks a ledger that must not be overwritten.
var ErrUnreadable = errors.New("it is left as it is")

type document struct {
	Version int `json:"version"`
	Edition
	ledger.Ledger
}

// Edition identifies one write of a ledger, so that Echelon notices when an older copy replaces the ledger.
type Edition struct {
	// Serial counts the writes.
	Serial  int64     `json:"serial,omitempty"`
	Written time.Time `json:"written,omitzero"`
}

// Encode returns a ConfigMap's data.
func Encode(l ledger.Ledger, edition Edition) (map[string]string, error) {
	text, err := json.Marshal(document{Version, edition, l})
	if err != nil {
		return nil, err
	}
	if len(text) > MaxSize {
		return nil, fmt.Errorf("it would take %d KiB, and the limit is %d KiB; split the group", len(text)>>10, MaxSize>>10)
	}
	return map[string]string{DataKey: string(text)}, nil
}

// Decode reads a ConfigMap's data. A ConfigMap without any is an empty ledger.
func Decode(data map[string]string) (l ledger.Ledger, edition Edition, err error) {
	if len(data) == 0 {
		return l, edition, nil
	}
	const remedy = "delete it once no restart or downscale is under way"
	text, ours := data[DataKey]
	if !ours {
		return l, edition, fmt.Errorf("it has no key %s, so it may be someone else's (%w); rename it, or %s",
			DataKey, ErrUnreadable, remedy)
	}
	var doc document
	err = json.Unmarshal([]byte(text), &doc)
	if doc.Version > Version {
		return l, edition, fmt.Errorf("its format %d is newer than this release's %d (%w); run the newer release, or %s",
			doc.Version, Version, ErrUnreadable, remedy)
	}
	if err == nil {
		err = doc.validate()
	}
	if err != nil {
		return l, edition, fmt.Errorf("its key %s is corrupt: %s (%w); %s",
			DataKey, display.Printable(err.Error()), ErrUnreadable, remedy)
	}
	doc.Members = slices.Clone(doc.Members) // It is kept for long, and decoding has left it room to grow.
	return doc.Ledger, doc.Edition, nil
}

func (d *document) validate() error {
	if d.Version < 1 {
		return errors.New("it has no version")
	}
	for _, claim := range d.Claims {
		if claim.UID == "" || claim.At.IsZero() {
			return fmt.Errorf("the claim on %s lacks its uid or its time", claim.Pod)
		}
	}
	for _, m := range d.Members {
		if m.Name == "" || m.Start < 0 || m.Replicas < 0 || m.Share < 0 {
			return fmt.Errorf("the member %q lacks its name, or has a negative number", m.Name)
		}
	}
	for zone, rec := range d.Zones {
		var bounds []int
		for _, span := range rec.Growth.NotYetCreated {
			bounds = append(bounds, span.First, span.Last())
		}
		for _, ordinals := range [][]int{rec.Delayed.Ordinals, rec.Cancelling.Ordinals, rec.Shutdown.Ordinals, bounds} {
			if !slices.IsSorted(ordinals) || (len(ordinals) > 0 && ordinals[0] < 0) {
				return fmt.Errorf("the ordinals of %s do not ascend", zone)
			}
		}
	}
	return nil
}
