package settings

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUpdateInPlaceAsPeopleWriteIt(t *testing.T) {
	parsed := func(text string) Settings {
		return Parse(map[string]string{KeyGroup: "db"}, map[string]string{KeyInPlace: text})
	}
	for text, want := range map[string]InPlace{
		"resources": InPlaceResources, " Images, resources,": InPlaceBoth, `["resources", "images"]`: InPlaceBoth,
		"image": InPlaceImages, "false": "", "": "",
	} {
		require.Equal(t, want, parsed(text).InPlace, text)
		require.Empty(t, parsed(text).Problems, text)
	}
	for _, text := range []string{"true", "resources,volumes", "resouces"} {
		s := parsed(text)
		require.Contains(t, s.BlockingProblem(BlocksWaves).Message, "write resources, images or", text)
	}
}
