package deadends

import (
	"iter"
	"math/rand/v2"
	"slices"
)

const (
	// tables is how many pairwise tables the cases draw their options from. With several, most combinations of three and
	// four values occur too.
	tables = 200
	// rowsForOneZone and rowsForTwoZones are how many rows of options each such group runs with. A group of three zones
	// runs with one.
	rowsForOneZone  = 200
	rowsForTwoZones = 4
)

// zoneStarts lists every zone of one or two pods.
func zoneStarts() (zones []string) {
	for _, first := range podLetters {
		zones = append(zones, string(first))
		for _, second := range podLetters {
			zones = append(zones, string(first)+string(second))
		}
	}
	return zones
}

// Cases yields every group of up to three zones, each with the next rows of the pairwise tables.
//
// Zones roll in the order of their names, and the first may lead, so two orders of the same zones are different cases.
// Unless everyOrder is set, three zones run in only one of their orders, which is drawn like a setting.
func Cases(everyOrder bool) iter.Seq[Case] {
	return func(yield func(Case) bool) {
		rows, next := optionRows(zoneFactors), 0
		for zones := range groups(everyOrder) {
			for range []int{rowsForOneZone, rowsForTwoZones, 1}[len(zones)-1] {
				if !yield(Case{zones, rows[next%len(rows)]}) {
					return
				}
				next++
			}
		}
	}
}

func groups(everyOrder bool) iter.Seq[[]string] {
	starts := zoneStarts()
	random := rand.New(rand.NewPCG(0, 0)) //nolint:gosec // the cases have to be repeatable
	return func(yield func([]string) bool) {
		// The digits of n are the zones, and a leading 0 is a zone that the group does not have.
		base := len(starts) + 1
		for n := 1; n < base*base*base; n++ {
			var digits []int
			for rest := n; rest > 0; rest /= base {
				digits = append(digits, rest%base)
			}
			drawn := len(digits) == 3 && !everyOrder
			if slices.Contains(digits, 0) || (drawn && !slices.IsSorted(digits)) {
				continue
			}
			zones := make([]string, len(digits))
			for i, digit := range digits {
				zones[i] = starts[digit-1]
			}
			if drawn {
				random.Shuffle(len(zones), func(i, j int) { zones[i], zones[j] = zones[j], zones[i] })
			}
			if !yield(zones) {
				return
			}
		}
	}
}
