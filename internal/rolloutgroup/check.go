package rolloutgroup

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"echelon.dev/echelon/internal/display"
)

// Purpose says what a check asks. Its value is the check's field.
type Purpose string

// The four checks.
const (
	SafeToStop Purpose = "spec.checks.safeToStop"
	CaughtUp   Purpose = "spec.checks.caughtUp"
	IsLeader   Purpose = "spec.checks.isLeader"
	StepDown   Purpose = "spec.checks.stepDown"
)

// Name is the last part of the field.
func (p Purpose) Name() string { return strings.TrimPrefix(string(p), "spec.checks.") }

const (
	defaultTimeout = 5 * time.Second
	// maxTimeout lets stepDown end before the claim expires that it runs under.
	maxTimeout     = 30 * time.Second
	maxExpression  = 1024
	maxText        = 8 << 10
	maxListEntries = 64
)

// Check is a valid check. Exactly one of HTTP, Exec and Query is set.
type Check struct {
	Purpose Purpose
	// Group and Digest are the name and the Digest of the RolloutGroup.
	Group  string
	Digest [sha256.Size]byte

	// HTTP has its method in upper case, its scheme in lower case, and a path that starts with a slash.
	HTTP  *HTTP
	Exec  *Exec
	Query string

	// Statuses holds the HTTP statuses or the exit codes that are a yes. It is empty for the default.
	Statuses []int
	// Body is nil if any body is a yes.
	Body *regexp.Regexp
	// FromPeers means that the other pods are asked, and not the pod that the question is about.
	FromPeers bool
	Timeout   time.Duration
}

// NeedsApproval reports whether the check can do more than someone who may write the workloads can do anyway.
func (c *Check) NeedsApproval() bool {
	return c.Exec != nil || (c.HTTP != nil && c.HTTP.SecretName != "")
}

// ExpectsStatus reports whether an HTTP status or an exit code is a yes.
func (c *Check) ExpectsStatus(status int) bool {
	switch {
	case len(c.Statuses) > 0:
		return slices.Contains(c.Statuses, status)
	case c.Exec != nil:
		return status == 0
	}
	return status/100 == 2
}

// check returns nil for a check that is absent or has a mistake.
func (p *parser) check(purpose Purpose, spec *CheckSpec) *Check {
	if spec == nil {
		return nil
	}
	field, before := string(purpose), len(p.mistakes)
	c := &Check{Purpose: purpose, Query: strings.TrimSpace(spec.Query)}
	ways := 0
	if spec.HTTP != nil {
		ways++
		c.HTTP = p.http(field+".http", *spec.HTTP)
	}
	if spec.Exec != nil {
		ways++
		c.Exec = p.exec(field+".exec", *spec.Exec)
	}
	if c.Query != "" {
		ways++
		p.query(c, spec)
	}
	if ways != 1 {
		p.reject(field, "give exactly one of http, exec and query")
	}
	c.Statuses = p.statuses(field+".expect.status", spec)
	c.Body = p.expression(field+".expect.body", spec.Expect.Body)
	c.FromPeers = p.fromPeers(purpose, spec.From)
	c.Timeout = p.timeout(field+".timeout", spec.Timeout)
	if len(p.mistakes) > before {
		return nil
	}
	return c
}

func (p *parser) limit(field, text string, bytes int) (withinLimit bool) {
	if len(text) > bytes {
		p.reject(field, "it is longer than %d bytes; shorten it", bytes)
	}
	return len(text) <= bytes
}

var methods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
}

// http never repeats the path, a header's value or the body in a message, since people put credentials there.
func (p *parser) http(field string, spec HTTP) *HTTP {
	spec.Port = p.port(field+".port", spec.Port)
	spec.Method = cmp.Or(strings.ToUpper(strings.TrimSpace(spec.Method)), http.MethodGet)
	if !slices.Contains(methods, spec.Method) {
		p.reject(field+".method", "%q is unknown; write one of %s", display.Truncate(spec.Method),
			strings.Join(methods, ", "))
	}
	spec.Scheme = cmp.Or(strings.ToLower(strings.TrimSpace(spec.Scheme)), "http")
	if spec.Scheme != "http" && spec.Scheme != "https" {
		p.reject(field+".scheme", "%q is unknown; write HTTP or HTTPS", display.Truncate(spec.Scheme))
	}
	path := strings.TrimSpace(spec.Path)
	spec.Path = "/" + strings.TrimPrefix(path, "/")
	written, _ := url.Parse(path)
	namesHost := written != nil && written.Host != ""
	if _, err := url.ParseRequestURI(spec.Path); p.limit(field+".path", path, maxText) && (err != nil || namesHost) {
		p.reject(field+".path", "it is not a path; write one such as /health, since the request always goes to the pod's IP")
	}
	if len(spec.Headers) > maxListEntries {
		p.reject(field+".headers", "there are more than %d; give fewer", maxListEntries)
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Headers)) {
		if value := spec.Headers[name]; !httpguts.ValidHeaderFieldName(name) || len(value) > maxText ||
			!httpguts.ValidHeaderFieldValue(strings.TrimSpace(value)) {
			p.reject(field+".headers", "%q needs a name without spaces or colons, and a value of one line up to %d bytes",
				display.Truncate(name), maxText)
		}
	}
	p.limit(field+".body", spec.Body, maxText)
	spec.SecretName = strings.TrimSpace(spec.SecretName)
	if spec.SecretName != "" && len(validation.IsDNS1123Subdomain(spec.SecretName)) > 0 {
		p.reject(field+".secretName", "%q is not the name of a Secret; name one in the group's namespace",
			display.Truncate(spec.SecretName))
	}
	return &spec
}

// port also takes a number in quotes.
func (p *parser) port(field string, port intstr.IntOrString) intstr.IntOrString {
	port = intstr.Parse(strings.TrimSpace(port.String()))
	mistakes := validation.IsValidPortName(port.StrVal)
	if port.Type == intstr.Int {
		mistakes = validation.IsValidPortNum(port.IntValue())
	}
	if len(mistakes) > 0 {
		p.reject(field, "%q is not a port; write a number from 1 to 65535, or the name of a container's port",
			display.Truncate(port.String()))
	}
	return port
}

func (p *parser) exec(field string, spec Exec) *Exec {
	spec.Container = strings.TrimSpace(spec.Container)
	if spec.Container != "" && len(validation.IsDNS1123Label(spec.Container)) > 0 {
		p.reject(field+".container", "%q is not the name of a container", display.Truncate(spec.Container))
	}
	switch {
	case len(spec.Command) == 0 || strings.TrimSpace(spec.Command[0]) == "":
		p.reject(field+".command", "it is empty; list the program and its arguments")
	case len(spec.Command) > maxListEntries:
		p.reject(field+".command", "it has more than %d entries; give fewer", maxListEntries)
	case len(spec.Command) == 1 && strings.ContainsAny(strings.TrimSpace(spec.Command[0]), " \t\n"):
		p.reject(field+".command", "it runs with no shell; give each argument as an entry of its own, or start with sh, -c")
	}
	p.limit(field+".command", strings.Join(spec.Command, " "), maxText)
	return &spec
}

func (p *parser) query(c *Check, spec *CheckSpec) {
	field := string(c.Purpose)
	p.limit(field+".query", c.Query, maxText)
	if c.Purpose == StepDown {
		p.reject(field+".query", "a query cannot hand leadership over; use http or exec")
	}
	if len(spec.Expect.Status) > 0 || spec.Expect.Body != "" {
		p.reject(field+".expect", "a query passes if it has a sample and none is zero; put the comparison in the query")
	}
}

func (p *parser) statuses(field string, spec *CheckSpec) (statuses []int) {
	text := strings.TrimSpace(string(spec.Expect.Status))
	if text == "" || text == "null" {
		return nil
	}
	what, least, most := "an HTTP status", 200, 599
	if spec.Exec != nil {
		what, least, most = "an exit code", 0, 255
	}
	for part := range strings.SplitSeq(strings.Trim(text, "[]"), ",") {
		part = strings.Trim(part, "\" \t\n")
		status, err := strconv.Atoi(part)
		if err != nil || status < least || status > most || len(statuses) == maxListEntries {
			p.reject(field, "%q is not %s; write a number from %d to %d, or a list of up to %d",
				display.Truncate(part), what, least, most, maxListEntries)
			return nil
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func (p *parser) expression(field, text string) *regexp.Regexp {
	if text == "" || !p.limit(field, text, maxExpression) {
		return nil
	}
	expression, err := regexp.Compile(text)
	if err != nil {
		p.reject(field, "it is not an RE2 expression: %s", display.Printable(err.Error()))
	}
	return expression
}

func (p *parser) fromPeers(purpose Purpose, text string) bool {
	switch from := strings.ToLower(strings.TrimSpace(text)); {
	case from == "" || from == "pod":
	case from != "peers":
		p.reject(string(purpose)+".from", "%q is unknown; write Pod or Peers", display.Truncate(text))
	case purpose == IsLeader || purpose == StepDown:
		p.reject(string(purpose)+".from", "this check is about the pod that it runs on; remove the field")
	default:
		return true
	}
	return false
}

func (p *parser) timeout(field, text string) time.Duration {
	if strings.TrimSpace(text) == "" {
		return defaultTimeout
	}
	timeout, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || timeout < time.Second || timeout > maxTimeout {
		p.reject(field, "%q is not a duration from 1s to %s; write one such as 10s", display.Truncate(text), maxTimeout)
	}
	return timeout
}
