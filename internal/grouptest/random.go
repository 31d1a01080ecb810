package grouptest

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

// ForSeeds checks a property once for each seed, in a subtest that is named after it.
func ForSeeds(t *testing.T, seeds uint64, check func(t *testing.T, r *rand.Rand)) {
	t.Helper()
	for seed := range seeds {
		t.Run("seed="+strconv.FormatUint(seed, 10), func(t *testing.T) {
			check(t, rand.New(rand.NewPCG(seed, 0))) //nolint:gosec // a failure has to be repeatable
		})
	}
}

// Pick returns one of the choices.
func Pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// Troubled takes each pod down, in one of the ways that pods go down, with a chance of one in n.
func (b ZoneBuilder) Troubled(r *rand.Rand, n int) ZoneBuilder {
	for _, pod := range b.Build().Pods {
		if r.IntN(n) > 0 {
			continue
		}
		if state := Pick(r, nil, NotReady, Starting, Pending, Crashing, Terminating); state != nil {
			b = b.Pod(pod.Ordinal, state)
		} else {
			b = b.Missing(pod.Ordinal)
		}
	}
	return b
}
