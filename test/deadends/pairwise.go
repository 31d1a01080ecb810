package deadends

import (
	"math/rand/v2"
	"slices"
)

// pair is a value of each of two factors.
type pair struct {
	first, second           factor
	firstValue, secondValue uint8
}

func (p pair) in(o options) bool { return o[p.first] == p.firstValue && o[p.second] == p.secondValue }

func allPairs(among []factor) (pairs []pair) {
	for i, second := range among {
		for _, first := range among[:i] {
			for a := uint8(0); int(a) <= len(words[first]); a++ {
				for b := uint8(0); int(b) <= len(words[second]); b++ {
					pairs = append(pairs, pair{first, second, a, b})
				}
			}
		}
	}
	return pairs
}

// pairwise returns rows of options in which every two values of different factors meet. Each seed gives other rows.
func pairwise(among []factor, seed uint64) (rows []options) {
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // the rows have to be repeatable
	for open := allPairs(among); len(open) > 0; {
		var row options
		for _, f := range among {
			row[f] = uint8(random.IntN(len(words[f]) + 1)) //nolint:gosec // a factor has a handful of values
		}
		next := open[random.IntN(len(open))]
		row[next.first], row[next.second] = next.firstValue, next.secondValue
		rows = append(rows, row)
		open = slices.DeleteFunc(open, func(p pair) bool { return p.in(row) })
	}
	return rows
}

// optionRows returns the rows of all the tables.
func optionRows(among []factor) (rows []options) {
	for seed := range uint64(tables) {
		rows = append(rows, pairwise(among, seed)...)
	}
	return rows
}
