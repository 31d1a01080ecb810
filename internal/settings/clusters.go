package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"echelon.dev/echelon/internal/display"
)

// MaxClusters is how many clusters a group can span. Each decision asks all of them.
const MaxClusters = 16

// Clusters names the clusters in which a group has zones, in the order in which they roll, between commas. It is
// empty for a group within one cluster.
type Clusters string

// ClustersOf returns the list of these names.
func ClustersOf(names []string) Clusters { return Clusters(strings.Join(names, ",")) }

// Names returns the names in their order.
func (c Clusters) Names() []string {
	if c == "" {
		return nil
	}
	return strings.Split(string(c), ",")
}

// First returns the cluster that holds the ledger, or "".
func (c Clusters) First() string {
	first, _, _ := strings.Cut(string(c), ",")
	return first
}

// Has reports whether the cluster is in the list.
func (c Clusters) Has(cluster string) bool { return slices.Contains(c.Names(), cluster) }

// WithLast returns the list with one of its clusters moved to the end.
func (c Clusters) WithLast(cluster string) Clusters {
	others := slices.DeleteFunc(c.Names(), func(name string) bool { return name == cluster })
	return ClustersOf(append(others, cluster))
}

// ParseClusterName returns a cluster's name without the spaces around it. The error follows the text as it was typed.
func ParseClusterName(text string) (string, error) {
	name := strings.TrimSpace(text)
	if len(validation.IsDNS1123Label(name)) > 0 {
		return "", errors.New("is not a cluster's name; use up to 63 lower-case letters, digits and dashes")
	}
	return name, nil
}

func parseClusters(text string) (Clusters, error) {
	names := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(names) == 0 || len(names) > MaxClusters {
		return "", fmt.Errorf("does not name 1 to %d clusters; write a list such as east,west", MaxClusters)
	}
	for i, name := range names {
		if _, err := ParseClusterName(name); err != nil {
			return "", fmt.Errorf("has %q, which %w", display.Truncate(name), err)
		}
		if slices.Contains(names[:i], name) {
			return "", fmt.Errorf("names %s twice; name each cluster once", name)
		}
	}
	return ClustersOf(names), nil
}
