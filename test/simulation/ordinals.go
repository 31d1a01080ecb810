package simulation

import (
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// maxOrdinals is how many slots a zone has in a scenario with other kinds.
const maxOrdinals = 8

// ordinals says which pods a workload asks for: those with the lowest ordinals that are not reserved.
type ordinals struct {
	replicas int
	reserved ordinalSet
}

// position is how many of the ordinals that are not reserved lie below that one.
func (o ordinals) position(ordinal int) int {
	return ordinal - (o.reserved & (1<<ordinal - 1)).size()
}

func (o ordinals) has(ordinal int) bool {
	return !o.reserved.has(ordinal) && o.position(ordinal) < o.replicas
}

// at is the inverse of position.
func (o ordinals) at(position int) (ordinal int) {
	for o.reserved.has(ordinal) || o.position(ordinal) < position {
		ordinal++
	}
	return ordinal
}

// from yields the ordinals from a position on.
func (o ordinals) from(position int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := position; i < o.replicas; i++ {
			if !yield(o.at(i)) {
				return
			}
		}
	}
}

// losesTo reports whether a write of next removes a pod.
func (o ordinals) losesTo(next ordinals) bool {
	for ordinal := range o.from(0) {
		if !next.has(ordinal) {
			return true
		}
	}
	return false
}

func (o ordinals) String() string {
	if o.reserved == 0 {
		return strconv.Itoa(o.replicas)
	}
	return strconv.Itoa(o.replicas) + " with " + o.reserved.String() + " reserved"
}

// ordinalSet has a bit for each ordinal.
type ordinalSet uint8

func (s ordinalSet) has(ordinal int) bool { return s&(1<<ordinal) != 0 }

func (s ordinalSet) size() int { return bits.OnesCount8(uint8(s)) }

// entries is the set as Kruise takes it: numbers, and ranges for neighbours.
func (s ordinalSet) entries() (entries []intstr.IntOrString) {
	for first := 0; first < maxOrdinals; first++ {
		if !s.has(first) {
			continue
		}
		last, entry := first, intstr.FromInt32(small(first))
		for s.has(last + 1) {
			last++
			entry = intstr.FromString(strconv.Itoa(first) + "-" + strconv.Itoa(last))
		}
		entries, first = append(entries, entry), last
	}
	return entries
}

// String is the set as the annotation desired-reserve-ordinals has it.
func (s ordinalSet) String() string {
	if s == 0 {
		return "none"
	}
	var texts []string
	for _, entry := range s.entries() {
		texts = append(texts, entry.String())
	}
	return strings.Join(texts, ",")
}

// parseOrdinals reads that annotation, or the JSON of the entries.
func parseOrdinals(text string) (s ordinalSet) {
	for entry := range strings.FieldsFuncSeq(text, func(c rune) bool { return !strings.ContainsRune("0123456789-", c) }) {
		ends := strings.Split(entry, "-")
		first, err := strconv.Atoi(ends[0])
		must(err)
		last, err := strconv.Atoi(ends[len(ends)-1])
		must(err)
		for ordinal := first; ordinal <= last; ordinal++ {
			s |= 1 << ordinal
		}
	}
	return s
}

func (z *zone) slotsWhere(match func(*slot) bool) []*slot {
	return slices.DeleteFunc(slices.Clone(z.slots), func(s *slot) bool { return !match(s) })
}

// members returns the slots that the zone asks for.
func (z *zone) members() []*slot { return z.slotsWhere((*slot).wanted) }

// removedBy returns the members that a write of next removes.
func (z *zone) removedBy(next ordinals) []*slot {
	return z.slotsWhere(func(s *slot) bool { return s.wanted() && !next.has(s.ordinal) })
}

func (s *slot) position() int { return s.zone.set.position(s.ordinal) }
