package settings

import (
	"errors"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
)

// RequestLifetime is how long a request to promote or to forget stays valid, so that one that is left in a manifest has
// no effect later.
const RequestLifetime = 10 * time.Minute

// Forget is a person's request to give up pods without their preparation.
type Forget struct {
	By   string
	At   time.Time
	Pods []string
}

// String is the value of the annotation.
func (f Forget) String() string {
	return f.At.UTC().Format(time.RFC3339Nano) + " " + strings.Join(f.Pods, ",") + " " + f.By
}

func parseForget(text string) (Forget, error) {
	timestamp, rest, _ := strings.Cut(text, " ")
	pods, by, _ := strings.Cut(strings.TrimSpace(rest), " ")
	at, err := time.Parse(time.RFC3339Nano, timestamp)
	if err != nil || pods == "" {
		return Forget{}, errors.New(
			"is not a timestamp followed by pods and a name; run kubectl echelon forget, which writes it")
	}
	return Forget{By: display.Printable(strings.TrimSpace(by)), At: at.UTC(), Pods: strings.Split(pods, ",")}, nil
}
