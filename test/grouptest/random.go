package grouptest

import (
	"iter"
	"math/rand/v2"
	"testing"

	"echelon.dev/echelon/internal/settings"
)

// Seeds yields a source of randomness for each seed, and names the seed on which the test fails.
func Seeds(t *testing.T, seeds uint64) iter.Seq[*rand.Rand] {
	t.Helper()
	return func(yield func(*rand.Rand) bool) {
		var seed uint64
		defer func() {
			if seed < seeds {
				t.Logf("stopped at seed %d", seed)
			}
		}()
		for seed < seeds && yield(rand.New(rand.NewPCG(seed, 0))) { //nolint:gosec // a failure has to be repeatable
			seed++
		}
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

// Maybe returns the part with a chance of one in three, and else one that changes nothing.
func Maybe(r *rand.Rand, part Part) Part { return Pick[Part](r, part, Given{}, Given{}) }

// AnyOrdinals returns a set that has each ordinal below 10 with a chance of one in three.
func AnyOrdinals(r *rand.Rand) settings.OrdinalSet {
	var ranges []settings.OrdinalRange
	for ordinal := range 10 {
		if r.IntN(3) == 0 {
			ranges = append(ranges, settings.OrdinalRange{First: ordinal, Last: ordinal})
		}
	}
	return settings.OrdinalSetOf(ranges...)
}
