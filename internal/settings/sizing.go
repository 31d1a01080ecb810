package settings

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// Sizing holds the settings that turn the count of a reference or a leader zone into the zone's replicas.
type Sizing struct {
	// Share and Ratio are zero when they are not set.
	Share, Ratio Decimal
	Min, Max     *int
	// UpStep and DownStep are zero for no limit.
	UpStep, DownStep Amount
	ReplicasPolicy   ReplicasPolicy

	DecommissionURL, AfterUpscaleURL string
}

// ReplicasPolicy says what happens to a write of replicas that the plan does not allow. If it is empty, a write that
// would remove pods harmfully is treated as under Enforce, and any other as under Warn.
type ReplicasPolicy string

// The values of replicas-owner.
const (
	Warn    ReplicasPolicy = "warn"
	Enforce ReplicasPolicy = "enforce"
)

// Decimal counts millionths, so that 0.1 times 30 is exactly 3.
type Decimal int64

// One is the Decimal 1.
const One Decimal = 1e6

func (d Decimal) String() string { return strconv.FormatFloat(float64(d)/float64(One), 'f', -1, 64) }

var decimalForm = regexp.MustCompile(`^(\d{0,4})(?:\.(\d*))?$`)

func parseDecimal(text string) (Decimal, error) {
	if parts := decimalForm.FindStringSubmatch(text); parts != nil {
		n, err := strconv.ParseInt(parts[1]+(parts[2] + "000000")[:6], 10, 64)
		if err == nil && n > 0 && Decimal(n) <= 1000*One {
			return Decimal(n), nil
		}
	}
	return 0, errors.New("is not a number above 0 and up to 1000; write one such as 2 or 0.5, with a point and no unit")
}

func parseOwner(text string) (ReplicasPolicy, error) {
	if owner := ReplicasPolicy(strings.ToLower(text)); owner == Warn || owner == Enforce {
		return owner, nil
	}
	return "", errors.New(`is unknown; write "warn" or "enforce" (enforce applies until then)`)
}

func (r *reader) sizing() Sizing {
	s := Sizing{
		Share:           parse(r, KeyShare, 0, parseDecimal),
		Ratio:           parse(r, KeyRatio, 0, parseDecimal),
		Min:             parse(r, KeyMinReplicas, nil, parseReplicas),
		Max:             parse(r, KeyMaxReplicas, nil, parseReplicas),
		UpStep:          parse(r, KeyUpStep, Amount{}, amountIn(1, 1000)),
		DownStep:        parse(r, KeyDownStep, Amount{}, amountIn(1, 100)),
		ReplicasPolicy:  parse(r, KeyOwner, "", parseOwner),
		DecommissionURL: parse(r, KeyDecommissionURL, "", parseURL),
		AfterUpscaleURL: parse(r, KeyAfterUpscaleURL, "", parseURL),
	}
	if r.broken(KeyOwner) {
		s.ReplicasPolicy = Enforce
	}
	if s.Min != nil && s.Max != nil && *s.Min > *s.Max {
		r.reject(KeyMinReplicas, BlocksScaling,
			"is above "+KeyMaxReplicas+", which is "+strconv.Itoa(*s.Max)+"; lower the one or raise the other")
	}
	return s
}

// checkSizing reports settings that have no effect, because there is no count for them to act on.
func (r *reader) checkSizing(s *Settings) {
	if r.meantToMirror() {
		return
	}
	r.rejectUnused("has no effect without a reference; add the mirror annotations, or remove it", KeyShare, KeyRatio)
	if s.Leader != "" {
		return
	}
	const unmanaged = "has no effect without a reference or a leader; add one, or remove it"
	r.rejectUnused(unmanaged, KeyMinReplicas, KeyMaxReplicas)
	if r.text(KeyDecommissionURL) == "" && !s.OwnBudget {
		r.rejectUnused(unmanaged, KeyUpStep, KeyDownStep, KeyOwner)
		r.rejectUnused(
			"has no effect without a reference, a leader or "+KeyDecommissionURL+"; set spec.replicas instead", KeyForce)
	}
}

// desired reads the count that is to be reached in steps.
func (r *reader) desired(s *Settings) *int {
	if s.OwnBudget && s.ScaledByHand() {
		return parse(r, KeyDesired, nil, parseReplicas)
	}
	r.rejectUnused("has an effect only under a RolloutGroup with quorum or topologyKey, "+
		"and only while nothing else gives the count; remove it", KeyDesired)
	return nil
}
