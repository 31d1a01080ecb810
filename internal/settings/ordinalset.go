package settings

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"echelon.dev/echelon/internal/display"
)

// OrdinalSet is a set of ordinals in canonical form: ascending ranges that do not touch, as in "1,3-5". It is a string
// so that equal sets compare as equal, and so that it can be stored as it is.
type OrdinalSet string

// OrdinalRange is the ordinals from First to Last, both included.
type OrdinalRange struct{ First, Last int }

// maxOrdinalRanges bounds the work that each use of a set takes.
const maxOrdinalRanges = 1000

// MaxOrdinal is the highest ordinal that a set can have.
const MaxOrdinal = math.MaxInt32

// mergeRanges returns ascending ranges that have the same ordinals, and neither touch nor are empty.
func mergeRanges(ranges []OrdinalRange) (merged []OrdinalRange) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b OrdinalRange) int { return a.First - b.First }) {
		switch last := len(merged) - 1; {
		case r.First > r.Last:
		case last >= 0 && r.First <= merged[last].Last+1:
			merged[last].Last = max(merged[last].Last, r.Last)
		default:
			merged = append(merged, r)
		}
	}
	return merged
}

// OrdinalSetOf returns the union of ranges, which may be in any order.
func OrdinalSetOf(ranges ...OrdinalRange) OrdinalSet {
	merged := mergeRanges(ranges)
	texts := make([]string, len(merged))
	for i, r := range merged {
		texts[i] = r.String()
	}
	return OrdinalSet(strings.Join(texts, ","))
}

func (r OrdinalRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(r.First)
	}
	return strconv.Itoa(r.First) + "-" + strconv.Itoa(r.Last)
}

// noOrdinals is how the empty set is written in an annotation, where an empty value counts as no value.
const noOrdinals = "none"

// ParseOrdinalSet reads ordinals and ranges between commas. Its error finishes a sentence that starts with the text.
func ParseOrdinalSet(text string) (OrdinalSet, error) {
	if strings.Count(text, ",") >= maxOrdinalRanges {
		return "", fmt.Errorf("has more than %d entries; join them into ranges, such as 3-5", maxOrdinalRanges)
	}
	return parseOrdinalRanges(text)
}

func parseOrdinalRanges(text string) (OrdinalSet, error) {
	var ranges []OrdinalRange
	for entry := range strings.SplitSeq(strings.Trim(text, "[] "), ",") {
		entry = strings.Trim(entry, `"' `)
		if entry == "" || strings.EqualFold(entry, noOrdinals) {
			continue
		}
		r, valid := parseOrdinalRange(entry)
		if !valid {
			return "", fmt.Errorf("has %q, which is neither an ordinal nor an ascending range; write a list such as 1,3-5",
				display.Truncate(entry))
		}
		ranges = append(ranges, r)
	}
	return OrdinalSetOf(ranges...), nil
}

func parseOrdinalRange(text string) (_ OrdinalRange, valid bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 31)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 31)
	return OrdinalRange{int(first), int(last)}, firstErr == nil && lastErr == nil && first <= last
}

// UnmarshalText makes sure that a stored set is in canonical form. It has no limit on the entries, since a step between
// two sets may have more than either.
func (s *OrdinalSet) UnmarshalText(text []byte) (err error) {
	*s, err = parseOrdinalRanges(string(text))
	return err
}

// String is the set as an annotation or a message has it.
func (s OrdinalSet) String() string { return cmp.Or(string(s), noOrdinals) }

// Ranges yields the ranges in ascending order.
func (s OrdinalSet) Ranges(yield func(OrdinalRange) bool) {
	for rest := string(s); rest != ""; {
		var entry string
		entry, rest, _ = strings.Cut(rest, ",")
		if r, _ := parseOrdinalRange(entry); !yield(r) {
			return
		}
	}
}

// Has reports whether the ordinal is in the set.
func (s OrdinalSet) Has(ordinal int) bool {
	for r := range s.Ranges {
		if ordinal <= r.Last {
			return r.First <= ordinal
		}
	}
	return false
}

// With returns the union with another set.
func (s OrdinalSet) With(other OrdinalSet) OrdinalSet {
	return OrdinalSetOf(slices.AppendSeq(slices.Collect(s.Ranges), other.Ranges)...)
}

// Without returns the ordinals of the set that are in none of the ranges. A range may be empty.
func (s OrdinalSet) Without(ranges ...OrdinalRange) OrdinalSet {
	rest := slices.Collect(s.Ranges)
	for _, cut := range ranges {
		var parts []OrdinalRange
		for _, r := range rest {
			below := OrdinalRange{r.First, min(r.Last, cut.First-1)}
			above := OrdinalRange{max(r.First, cut.Last+1), r.Last}
			parts = append(parts, below, above)
		}
		rest = mergeRanges(parts)
	}
	return OrdinalSetOf(rest...)
}

func parseDesiredReserved(text string) (*OrdinalSet, error) {
	set, err := ParseOrdinalSet(text)
	return &set, err
}

// RejectDesiredReserved reports the annotation desired-reserve-ordinals on a workload that can reserve no ordinal.
func (s *Settings) RejectDesiredReserved() {
	if s.DesiredReserved != nil {
		value := display.Truncate(s.DesiredReserved.String())
		s.Problems = append(s.Problems, Problem{Key: KeyDesiredReserved, Value: value, Message: fmt.Sprintf(
			"annotation %s: %q has an effect only on a workload that has spec.reserveOrdinals and is OnDelete; remove it",
			KeyDesiredReserved, value)})
		s.DesiredReserved = nil
	}
}
