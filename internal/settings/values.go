package settings

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// The errors in this file finish a sentence that starts with the key and its value.

const maxURLLength = 2048

// Amount is a number of pods, or a percentage of a zone.
type Amount struct {
	Value   int
	Percent bool
}

// Of applies the amount to a zone's size. A percentage is rounded down, but not below one pod.
func (a Amount) Of(replicas int) int {
	if a.Percent {
		return max(1, a.Value*replicas/100)
	}
	return a.Value
}

func (a Amount) String() string {
	if a.Percent {
		return strconv.Itoa(a.Value) + "%"
	}
	return strconv.Itoa(a.Value)
}

func amountIn(least, mostPercent int64) func(string) (Amount, error) {
	return func(text string) (Amount, error) {
		digits, percent := strings.CutSuffix(text, "%")
		n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 32)
		if err != nil || n < least || (percent && n > mostPercent) {
			return Amount{}, fmt.Errorf(
				"is not a number of pods; write a whole number from %d, or a percentage from %[1]d%% to %d%%", least, mostPercent)
		}
		return Amount{Value: int(n), Percent: percent}, nil
	}
}

func parseMaxUnavailable(text string) (Amount, error) {
	amount, err := amountIn(1, 100)(text)
	if err != nil {
		err = fmt.Errorf("%w (1 applies until then)", err)
	}
	return amount, err
}

func parseReplicas(text string) (*int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > MaxReplicas {
		return nil, fmt.Errorf("is not a replica count; write a whole number from 0 to %d", MaxReplicas)
	}
	return &n, nil
}

// parseSwitch accepts only "true" as on. Other spellings of on are errors, since rollout-operator reads them as off
// and their author meant the opposite.
func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	if text != "true" {
		return false, errors.New(`is neither on nor off; write "true" in lower case, or "false"`)
	}
	return true, nil
}

// Guards reports whether the value of a protecting label turns the protection on. Every value does, except an
// empty one and the spellings of off.
func Guards(value string) bool {
	value = strings.TrimSpace(value)
	on, err := parseSwitch(value)
	return value != "" && (on || err != nil)
}

func parseWriteBack(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New(`is neither on nor off; write "true" or "false" (no status is written until then)`)
	}
	return on, nil
}

func parseDuration(text string) (time.Duration, error) {
	if d, err := model.ParseDuration(text); err == nil {
		return time.Duration(d), nil
	}
	d, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return 0, errors.New("is not a duration; write a number with its unit, such as 90s, 15m, 1h30m or 2d")
	case d < 0:
		return 0, errors.New("is negative; write a duration without a sign, such as 90s, 15m, 1h30m or 2d")
	}
	return d, nil
}

func parsePositiveDuration(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if err == nil && d == 0 {
		err = errors.New("is too short; write a duration above zero, such as 30m")
	}
	return d, err
}

func parseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return t, errors.New("is not a timestamp; write one such as 2026-01-02T15:04:05Z, or remove it")
	}
	return t, nil
}

// upTo limits the length of the text that a parser accepts.
func upTo[T any](bytes int, parser func(string) (T, error)) func(string) (T, error) {
	return func(text string) (none T, err error) {
		if len(text) > bytes {
			return none, fmt.Errorf("is longer than %d bytes; shorten it", bytes)
		}
		return parser(text)
	}
}

var parseURL = upTo(maxURLLength, parseHTTPURL)

func parseHTTPURL(text string) (string, error) {
	u, err := url.Parse(text)
	if err == nil && u.Port() != "" {
		_, err = strconv.ParseUint(u.Port(), 10, 16)
	}
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Opaque != "" {
		return "", errors.New("is not an HTTP URL; write one such as http://pod:8080/prepare, " +
			"where each pod's address replaces the host")
	}
	return text, nil
}
