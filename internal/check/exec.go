package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
)

// firstBrokenExit is the lowest of the exit codes which say that the program could not run, or was killed.
const firstBrokenExit = 126

func (c *Client) command(ctx context.Context, pod Pod, spec *rolloutgroup.Exec) (reply, error) {
	pod.Container = cmp.Or(spec.Container, pod.Container)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stdout := &boundedBuffer{full: stop}
	code, err := c.Exec(ctx, pod, spec.Command, stdout)
	body, tooLarge := stdout.contents()
	switch {
	case tooLarge:
		return reply{}, errTooLarge
	case err != nil:
		return reply{}, fmt.Errorf("cannot run its command: %w", err)
	}
	return reply{status: code, broken: code >= firstBrokenExit, body: body}, nil
}

// boundedBuffer keeps up to MaxReply bytes. The stream may still write to it after the command was given up.
type boundedBuffer struct {
	full     func()
	mu       sync.Mutex
	data     []byte
	tooLarge bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tooLarge = b.tooLarge || len(b.data)+len(p) > MaxReply
	if b.tooLarge {
		b.full()
	} else {
		b.data = append(b.data, p...)
	}
	return len(p), nil
}

func (b *boundedBuffer) contents() (data []byte, tooLarge bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data, b.tooLarge
}

// ExecThroughAPI returns a Client.Exec that uses pods/exec. The client has to be one for the core API group.
func ExecThroughAPI(
	config *rest.Config, core rest.Interface,
) func(context.Context, Pod, []string, io.Writer) (int, error) {
	return func(ctx context.Context, pod Pod, command []string, stdout io.Writer) (int, error) {
		options := &corev1.PodExecOptions{Container: pod.Container, Command: command, Stdout: true}
		address := core.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
			VersionedParams(options, scheme.ParameterCodec).URL()
		executor, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, address)
		if err != nil {
			return 0, err
		}
		err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: stdout})
		if exit, exited := errors.AsType[exec.ExitError](err); exited {
			return exit.ExitStatus(), nil
		}
		return 0, describeExec(err, pod)
	}
}

// describeExec replaces the error of a command that did not run. The original may repeat the command's arguments.
func describeExec(err error, pod Pod) error {
	if err == nil {
		return nil
	}
	if apierrors.IsForbidden(err) || strings.Contains(err.Error(), "is forbidden") {
		return fmt.Errorf("that %w; it needs create on pods/exec, which the chart grants with rolloutGroups.exec",
			reason.ErrForbidden)
	}
	return fmt.Errorf("it did not start, or its stream broke; try it with kubectl exec %s -c %s", pod.Name, pod.Container)
}
