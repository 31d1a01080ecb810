package status

import (
	"cmp"
	"strings"
)

// compareNames orders names as people count, so that store-3 comes before store-10.
func compareNames(a, b string) int {
	for restA, restB := a, b; restA != "" && restB != ""; {
		partA, partB := firstPart(restA), firstPart(restB)
		if order := compareParts(partA, partB); order != 0 {
			return order
		}
		restA, restB = restA[len(partA):], restB[len(partB):]
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

const digits = "0123456789"

// firstPart returns the digits that the text starts with, or else its first byte.
func firstPart(text string) string {
	return text[:max(1, len(text)-len(strings.TrimLeft(text, digits)))]
}

func compareParts(a, b string) int {
	if strings.ContainsAny(a, digits) && strings.ContainsAny(b, digits) {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	}
	return cmp.Compare(a, b)
}
