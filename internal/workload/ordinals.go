package workload

import (
	"slices"

	"echelon.dev/echelon/internal/settings"
)

// Ordinals says which pods a workload asks for. All arithmetic on ordinals is in this package. Other packages speak
// of positions, which count a workload's pods from 0, and of replica counts.
type Ordinals struct {
	// Start is spec.ordinals.start, and Replicas is spec.replicas.
	Start    int `json:"start,omitempty"`
	Replicas int `json:"replicas"`
}

// Wants reports whether a pod with that ordinal is asked for.
func (o Ordinals) Wants(ordinal int) bool { return o.Start <= ordinal && ordinal < o.End() }

// At returns the ordinal of the pod at a position.
func (o Ordinals) At(position int) int { return o.Start + position }

// Position returns how many pods come before the one with that ordinal.
func (o Ordinals) Position(ordinal int) int { return ordinal - o.Start }

// Highest returns the ordinal of the pod that a downscale removes first.
func (o Ordinals) Highest() int { return o.At(o.Replicas - 1) }

// End returns the ordinal of the pod that an upscale adds first.
func (o Ordinals) End() int { return o.At(o.Replicas) }

// CountKeeping returns the smallest replica count that keeps the pod with that ordinal.
func (o Ordinals) CountKeeping(ordinal int) int { return o.Position(ordinal) + 1 }

// Counterpart returns the ordinal that has the same position here as the given one has in another workload.
func (o Ordinals) Counterpart(other Ordinals, ordinal int) int { return o.At(other.Position(ordinal)) }

// Resized returns the ordinals after a write of spec.replicas.
func (o Ordinals) Resized(replicas int) Ordinals { return o.Moved(replicas, 0) }

// Moved returns the ordinals after a write of spec.replicas that also adds shift to spec.ordinals.start.
func (o Ordinals) Moved(replicas, shift int) Ordinals { return Ordinals{o.Start + shift, replicas} }

// ShiftTo returns how far a write of next moves spec.ordinals.start.
func (o Ordinals) ShiftTo(next Ordinals) int { return next.Start - o.Start }

// Span returns all the ordinals.
func (o Ordinals) Span() Span { return Span{o.Start, o.End()} }

// RemovedBy returns the ordinals that a write of next removes.
func (o Ordinals) RemovedBy(next Ordinals) []Span { return o.Span().Without(next.Span()) }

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
