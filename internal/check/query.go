package check

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"echelon.dev/echelon/internal/health"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
)

func (c *Client) query(ctx context.Context, pod Pod, zone string, check *rolloutgroup.Check) error {
	unknown := false
	query := expand(check.Query, func(name string) string {
		value := map[string]string{"pod": pod.Name, "namespace": pod.Namespace, "zone": zone}[name]
		unknown = unknown || value == ""
		return value
	})
	if unknown {
		return errors.New("uses $zone, and the pod's zone is unknown")
	}
	err := c.Prometheus.Check(ctx, query)
	switch {
	case errors.Is(err, health.ErrNoSample):
		return no(check, "returns no sample")
	case errors.Is(err, podcall.ErrNotYet):
		return no(check, "returns a sample that is zero") // The error has the sample's labels.
	case err != nil:
		return fmt.Errorf("has no answer: %w", err)
	}
	return nil
}

var (
	variable = regexp.MustCompile(`\$(?:(?:pod|zone|namespace)\b|\{(?:pod|zone|namespace)\})`)
	// token matches a string of PromQL in any of its three quotes, a comment, or a variable outside those.
	token = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`" + `|#.*|` + variable.String())
)

// expand replaces the variables by quoted text. Within quotes, it adds none.
func expand(query string, valueOf func(name string) string) string {
	quoted := func(match string) string { return strconv.Quote(valueOf(strings.Trim(match, "${}"))) }
	// Names and the values of labels hold no quote. The escapes keep any other text from ending the string.
	escape := strings.NewReplacer("'", `\x27`, "`", `\x60`)
	return token.ReplaceAllStringFunc(query, func(match string) string {
		switch match[0] {
		case '$':
			return quoted(match)
		case '#':
			return match
		}
		return variable.ReplaceAllStringFunc(match, func(name string) string {
			text := quoted(name)
			return escape.Replace(text[1 : len(text)-1])
		})
	})
}
