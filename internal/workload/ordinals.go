package workload

import (
	"slices"

	"echelon.dev/echelon/internal/settings"
)

// Ordinals says which pods a workload asks for: the first Replicas ordinals from Start up that are not reserved. All
// arithmetic on ordinals is in this package. Other packages speak of positions, which count a workload's pods from 0,
// and of replica counts.
type Ordinals struct {
	// Start is spec.ordinals.start, and Replicas is spec.replicas.
	Start    int `json:"start,omitempty"`
	Replicas int `json:"replicas"`
	// Reserved is spec.reserveOrdinals, for a kind that has it.
	Reserved settings.OrdinalSet `json:"reserved,omitempty"`
}

// Wants reports whether a pod with that ordinal is asked for.
func (o Ordinals) Wants(ordinal int) bool {
	return o.Start <= ordinal && o.Position(ordinal) < o.Replicas && !o.Reserved.Has(ordinal)
}

// At returns the ordinal of the pod at a position.
func (o Ordinals) At(position int) int {
	ordinal := o.Start + position
	for r := range o.Reserved.Ranges {
		if first := max(r.First, o.Start); first <= ordinal && first <= r.Last {
			ordinal += r.Last - first + 1
		}
	}
	return ordinal
}

// Position returns how many pods come before the one with that ordinal.
func (o Ordinals) Position(ordinal int) int {
	position := ordinal - o.Start
	for r := range o.Reserved.Ranges {
		position -= max(0, min(r.Last+1, ordinal)-max(r.First, o.Start))
	}
	return position
}

// Highest returns the ordinal of the pod that a downscale removes first.
func (o Ordinals) Highest() int { return o.At(o.Replicas - 1) }

// End returns the ordinal of the pod that an upscale adds first.
func (o Ordinals) End() int { return o.At(o.Replicas) }

// CountKeeping returns the smallest replica count that keeps the pod with that ordinal.
func (o Ordinals) CountKeeping(ordinal int) int { return o.Position(ordinal) + 1 }

// Counterpart returns the ordinal that has the same position here as the given one has in another workload.
func (o Ordinals) Counterpart(other Ordinals, ordinal int) int { return o.At(other.Position(ordinal)) }

// Recount returns how many of these pods are at or below the last of an earlier state's first count pods.
func (o Ordinals) Recount(earlier Ordinals, count int) int {
	if count == 0 {
		return 0
	}
	return min(max(0, o.Position(earlier.At(count-1)+1)), o.Replicas)
}

// Resized returns the ordinals after a write of spec.replicas.
func (o Ordinals) Resized(replicas int) Ordinals { return o.Moved(replicas, Move{}) }

// Move is what a write changes of a workload's ordinals, apart from their number. The zero value changes nothing.
type Move struct {
	// Shift is how far the write moves spec.ordinals.start.
	Shift int `json:"shift,omitempty"`
	// Reserves means that the write replaces the reserved ordinals with Reserved.
	Reserves bool                `json:"reserves,omitempty"`
	Reserved settings.OrdinalSet `json:"reserved,omitempty"`
}

// Moves reports whether the write changes anything but the count.
func (m Move) Moves() bool { return m != Move{} }

// Moved returns the ordinals after a write of spec.replicas that also makes a move.
func (o Ordinals) Moved(replicas int, move Move) Ordinals {
	o.Start, o.Replicas = o.Start+move.Shift, replicas
	if move.Reserves {
		o.Reserved = move.Reserved
	}
	return o
}

// MoveTo returns the move that a write of next makes.
func (o Ordinals) MoveTo(next Ordinals) Move {
	move := Move{Shift: next.Start - o.Start}
	if next.Reserved != o.Reserved {
		move.Reserves, move.Reserved = true, next.Reserved
	}
	return move
}

// Spans returns all the ordinals, in ascending order.
func (o Ordinals) Spans() []Span { return o.Within(Span{o.Start, o.End()}) }

// Within returns the parts of a span that are asked for, in ascending order.
func (o Ordinals) Within(span Span) (parts []Span) {
	rest := Span{max(span.First, o.Start), min(span.End, o.End())}
	for r := range o.Reserved.Ranges {
		if below := (Span{rest.First, min(rest.End, r.First)}); below.Len() > 0 {
			parts = append(parts, below)
		}
		rest = rest.Above(r.Last)
	}
	if rest.Len() > 0 {
		parts = append(parts, rest)
	}
	return parts
}

// RemovedBy returns the ordinals that a write of next removes, in ascending order.
func (o Ordinals) RemovedBy(next Ordinals) (removed []Span) {
	for _, rest := range o.Spans() {
		for _, kept := range next.Within(rest) {
			if kept.First > rest.First {
				removed = append(removed, Span{rest.First, kept.First})
			}
			rest.First = kept.End
		}
		if rest.Len() > 0 {
			removed = append(removed, rest)
		}
	}
	return removed
}

// CountRemovedBy returns how many ordinals a write of next removes.
func (o Ordinals) CountRemovedBy(next Ordinals) (count int) {
	for _, span := range o.RemovedBy(next) {
		count += span.Len()
	}
	return count
}

// LosesPodsTo reports whether a write of next removes any ordinal.
func (o Ordinals) LosesPodsTo(next Ordinals) bool { return len(o.RemovedBy(next)) > 0 }

// AddedSince returns the ordinals that were added since an earlier state. It leaves out those below formerEnd.
func (o Ordinals) AddedSince(earlier Ordinals, formerEnd int) Span {
	return Span{min(max(earlier.End(), formerEnd), o.End()), o.End()}
}

// All yields the ordinals in ascending order. It stops after settings.MaxReplicas of them.
func (o Ordinals) All(yield func(ordinal int) bool) {
	for position := range min(o.Replicas, settings.MaxReplicas) {
		if !yield(o.At(position)) {
			return
		}
	}
}

// Span is the ordinals from First up to, but not including, End.
type Span struct {
	First int `json:"first"`
	End   int `json:"end"`
}

// SpanOf returns the span of one ordinal.
func SpanOf(ordinal int) Span { return Span{ordinal, ordinal + 1} }

// Has reports whether the ordinal is in the span.
func (s Span) Has(ordinal int) bool { return s.First <= ordinal && ordinal < s.End }

// Len returns how many ordinals the span has.
func (s Span) Len() int { return s.End - s.First }

// Last returns the highest ordinal of the span.
func (s Span) Last() int { return s.End - 1 }

// Above returns the part of the span that lies above an ordinal.
func (s Span) Above(ordinal int) Span { return Span{max(s.First, ordinal+1), s.End} }

// Joined returns the span together with another, or by itself if there is a gap between the two.
func (s Span) Joined(other Span) Span {
	if other.Len() <= 0 || other.First > s.End || s.First > other.End {
		return s
	}
	return Span{min(s.First, other.First), max(s.End, other.End)}
}

// Without returns the parts of the span that lie below and above another. It leaves out empty ones.
func (s Span) Without(other Span) []Span {
	parts := []Span{{s.First, min(s.End, other.First)}, {max(s.First, other.End), s.End}}
	return slices.DeleteFunc(parts, func(part Span) bool { return part.Len() <= 0 })
}
