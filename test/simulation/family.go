package simulation

// family is a kind of history, named by the lowest of its seeds. Each family draws its own scenarios, so a new one
// leaves the histories of the others as they were.
type family uint64

const (
	zoneFamily    family = 0
	groupFamily   family = 1_000_000_000
	inPlaceFamily family = 2_000_000_000
	kindsFamily   family = 3_000_000_000
	volumeFamily  family = 4_000_000_000
	clusterFamily family = 5_000_000_000
)

func familyOf(seed uint64) family { return min(family(seed)/groupFamily*groupFamily, clusterFamily) }

// seed returns the family's nth seed.
func (f family) seed(n uint64) uint64 { return uint64(f) + n }

func (f family) draw(d dice) *scenario {
	switch f {
	case groupFamily:
		return drawGroupScenario(d)
	case inPlaceFamily:
		return drawInPlaceScenario(d)
	case kindsFamily:
		return drawKindsScenario(d)
	case volumeFamily:
		return drawVolumeScenario(d)
	case clusterFamily:
		return drawClusterScenario(d)
	default:
		return drawScenario(d)
	}
}
