package settings

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/test/surface"
)

// everyKey lists each key with its place, as "label rollout-group".
func everyKey() []string {
	keys := []string{
		"annotation " + KeyMarker, "annotation " + KeyReadyTime, "annotation " + KeyUpdate, "annotation " + KeyMountedBy,
	}
	for key, s := range known {
		keys = append(keys, string(s.place)+" "+key)
	}
	return keys
}

func TestTheLabelsAndAnnotationsArePinned(t *testing.T) { surface.Pin(t, "keys", everyKey()) }

func TestTheReferenceListsEveryLabelAndAnnotationInItsPlace(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference.md")
	require.NoError(t, err)
	var listed []string
	tableRow := regexp.MustCompile("(?m)^\\| \\[`(\\S+)`\\]\\(\\S+\\) \\| (\\w+)")
	for _, row := range tableRow.FindAllStringSubmatch(string(page), -1) {
		listed = append(listed, row[2]+" "+row[1])
	}
	require.ElementsMatch(t, everyKey(), listed)
}
