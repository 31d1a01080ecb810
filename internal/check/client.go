// Package check runs the checks of a RolloutGroup: an HTTP request to a pod, a command in a pod, or a query.
//
// Its errors reach Events, logs and the status page. They never hold a Secret's value or anything that a pod has sent,
// apart from its status or exit code.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

// MaxReply is the largest reply that is read.
const MaxReply = 1 << 20

// Client is a podcall.Checks.
type Client struct {
	// Dial connects to a port of a pod.
	Dial func(ctx context.Context, pod Pod, port int) (net.Conn, error)
	// Exec runs a command in a pod, and returns its exit code.
	Exec func(ctx context.Context, pod Pod, command []string, stdout io.Writer) (int, error)
	// Secret reads the data of a Secret.
	Secret     func(ctx context.Context, namespace, name string) (map[string][]byte, error)
	Prometheus podcall.Health
	// Approved returns an error unless the author of the check was allowed to do what it does. It is asked about a
	// check with a command or a Secret.
	Approved      func(ctx context.Context, namespace string, check *rolloutgroup.Check) error
	ClusterDomain string
}

// Pod is the pod that a check runs on.
type Pod struct {
	Namespace, Name, IP string
	// Container is where a command runs.
	Container string
	// host is the pod's DNS name, and service that of its headless Service.
	host, service string
}

// reply is what a pod has answered.
type reply struct {
	status int
	// broken means that the status says that the question was not understood, or not allowed.
	broken bool
	body   []byte
}

// Run runs a request's check once.
func (c *Client) Run(ctx context.Context, w *workload.Workload, r podcall.Request) error {
	check := r.Check
	if check.NeedsApproval() {
		if err := c.Approved(ctx, w.Namespace, check); err != nil {
			return fmt.Errorf("the check %s does not run: %w", check.Purpose.Name(), err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, check.Timeout)
	defer cancel()
	err := c.run(ctx, w, r)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the check %s got %w within its timeout of %s",
			check.Purpose.Name(), podcall.ErrNoAnswer, display.Duration(check.Timeout))
	}
	return fmt.Errorf("the check %s %w", check.Purpose.Name(), err)
}

// run returns an error that follows the name of the check.
func (c *Client) run(ctx context.Context, w *workload.Workload, r podcall.Request) error {
	pod := Pod{
		Namespace: w.Namespace, Name: w.PodName(r.Ordinal), IP: r.Target.IP, Container: r.Target.Container,
		host: strings.TrimSuffix(w.Host(r.Ordinal, c.ClusterDomain), "."),
	}
	pod.service = strings.TrimPrefix(pod.host, pod.Name+".")
	var answer reply
	var err error
	switch {
	case r.Check.HTTP != nil:
		answer, err = c.request(ctx, pod, r.Target.Port, r.Check)
	case r.Check.Exec != nil:
		answer, err = c.command(ctx, pod, r.Check.Exec)
	default:
		return c.query(ctx, pod, r.Target.Zone, r.Check)
	}
	if err != nil {
		return err
	}
	return judge(r.Check, answer)
}

func judge(check *rolloutgroup.Check, answer reply) error {
	got := "gets status " + strconv.Itoa(answer.status)
	if check.Exec != nil {
		got = "exits with " + strconv.Itoa(answer.status)
	}
	if !check.ExpectsStatus(answer.status) {
		// If the body tells who leads, a reply without the expected status does not say that the pod is a follower.
		if answer.broken || (check.Purpose == rolloutgroup.IsLeader && check.Body != nil) {
			return errors.New(got)
		}
		return no(check, got)
	}
	if check.Body != nil && !check.Body.Match(answer.body) {
		return no(check, got+", and the reply does not match expect.body")
	}
	return nil
}

// refusal is a valid answer that is not a yes.
type refusal struct {
	text string
	kind error
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

func no(check *rolloutgroup.Check, text string) error {
	if check.Purpose == rolloutgroup.IsLeader {
		return refusal{text, podcall.ErrNotLeader}
	}
	return refusal{text, podcall.ErrNotYet}
}

var errTooLarge = fmt.Errorf("gets a reply of more than %d MiB; ask for less", MaxReply>>20)
