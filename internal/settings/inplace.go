package settings

import (
	"errors"
	"strings"
)

// InPlace says which changes of the pod template Echelon makes to a running pod. It is empty if Echelon makes none.
type InPlace string

// The values of InPlace.
const (
	InPlaceResources InPlace = "resources"
	InPlaceImages    InPlace = "images"
	InPlaceBoth      InPlace = "resources,images"
)

// Resources reports whether CPU and memory may change in place.
func (p InPlace) Resources() bool { return p == InPlaceResources || p == InPlaceBoth }

// Images reports whether images may change in place.
func (p InPlace) Images() bool { return p == InPlaceImages || p == InPlaceBoth }

func parseInPlace(text string) (InPlace, error) {
	var resources, images bool
	for _, word := range strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return strings.ContainsRune(",[]\"' \t\n", r)
	}) {
		switch word {
		case "resources", "resource":
			resources = true
		case "images", "image":
			images = true
		case "false", "none":
		default:
			return "", errors.New("does not say what may change in place; write resources, images or resources,images")
		}
	}
	switch {
	case resources && images:
		return InPlaceBoth, nil
	case resources:
		return InPlaceResources, nil
	case images:
		return InPlaceImages, nil
	}
	return "", nil
}
