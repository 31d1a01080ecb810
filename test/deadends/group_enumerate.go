package deadends

import (
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
)

// largestGroup is how many pods a group with a RolloutGroup can begin with.
const largestGroup = 5

// rowsForGroupOf is how many rows of options a group of that many pods runs with. One that has at most one broken pod
// runs with moreRowsIfHealthy times as many, since only there do the checks and the leaders have much to do.
var rowsForGroupOf = [largestGroup + 1]int{1: 30, 2: 9, 3: 3, 4: 3, 5: 3}

const moreRowsIfHealthy = 6

// GroupCases yields every group of up to five pods that is its own budget. Each takes the next rows of the pairwise
// tables, under a quorum, a topologyKey and both in turn. One case in four deals its pods out to several StatefulSets.
func GroupCases() iter.Seq[Case] {
	return func(yield func(Case) bool) {
		rows, next := optionRows(groupFactors), 0
		random := rand.New(rand.NewPCG(1, 0)) //nolint:gosec // the cases have to be repeatable
		for pods := range podLists() {
			count := rowsForGroupOf[len(pods)]
			if len(pods)-strings.Count(strings.ToLower(pods), "r") <= 1 {
				count *= moreRowsIfHealthy
			}
			for range count {
				row := rows[next%len(rows)]
				row[ownBudget] = []uint8{quorum, topology, quorum | topology}[next%3]
				next++
				if !yield(Case{arrange(pods, random), row}) {
					return
				}
			}
		}
	}
}

// everyOrderUpTo is the size up to which each order of the pods is a group of its own. Larger ones draw their order.
const everyOrderUpTo = 3

func podLists() iter.Seq[string] {
	return func(yield func(string) bool) {
		for lists := []string{""}; len(lists[0]) < largestGroup; {
			var longer []string
			for _, list := range lists {
				for _, letter := range groupPodLetters {
					pods := list + string(letter)
					if len(pods) <= everyOrderUpTo || slices.IsSorted([]byte(pods)) {
						longer = append(longer, pods)
					}
				}
			}
			lists = longer
			if slices.ContainsFunc(lists, func(pods string) bool { return !yield(pods) }) {
				return
			}
		}
	}
}

func arrange(list string, random *rand.Rand) (zones []string) {
	pods := []byte(list)
	if len(pods) > everyOrderUpTo {
		random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	}
	zones = make([]string, 1)
	if random.IntN(4) == 0 {
		zones = make([]string, min(len(pods), 3))
	}
	for i, pod := range pods {
		zones[i%len(zones)] += string(pod)
	}
	return zones
}
