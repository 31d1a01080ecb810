// Package testbed runs Echelon against a real control plane on loopback: etcd,
// kube-apiserver and kube-controller-manager. Only the kubelet, kube-proxy and
// the application are simulated. The tests, the benchmarks and the demo share it.
package testbed

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/test/project"
)

// T is the part of testing.TB that the demo can provide too.
type T interface {
	require.TestingT
	Helper()
	Context() context.Context
	Cleanup(func())
	Logf(format string, args ...any)
	Failed() bool
}

// Patience is how long something that should happen at once may take on a loaded machine.
const Patience = 90 * time.Second

const pollInterval = 50 * time.Millisecond

// Await polls until the condition holds, and ends the test if it does not in time.
func Await(t T, what string, holds func() bool) {
	t.Helper()
	AwaitFor(t, Patience, what, holds)
}

// AwaitFor is Await with a limit of its own.
func AwaitFor(t T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(pollInterval) {
		require.NoError(t, t.Context().Err())
		require.True(t, time.Now().Before(deadline), "not within %s: %s", limit, what)
	}
}

// Hold ends the test if the condition fails at any time in the period.
func Hold(t T, period time.Duration, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(2 * pollInterval) {
		require.True(t, holds(), "not throughout %s: %s", period, what)
	}
}

// Path returns the path of a file of the project.
func Path(parts ...string) string { return project.Path(parts...) }

// Output runs a command and returns its standard output. A failure ends the test.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return string(out)
}

var tools sync.Map

// Tool returns the path of a program that scripts/tools.sh provides.
func Tool(t T, name string) string {
	t.Helper()
	if path, known := tools.Load(name); known {
		return path.(string) //nolint:forcetypeassert // stored below
	}
	path := strings.TrimSpace(Output(t, exec.CommandContext(t.Context(), Path("scripts", "tools.sh"), name)))
	tools.Store(name, path)
	return path
}

var usedPorts sync.Map

// FreePort returns a loopback port that this process has not handed out before.
// It lies below the range of outgoing connections, so that none takes it meanwhile.
func FreePort(t T) string {
	const first, count = 10000, 22000
	for n := range count {
		port := strconv.Itoa(first + (os.Getpid()*397+n)%count)
		if _, used := usedPorts.LoadOrStore(port, true); used {
			continue
		}
		if listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+port); err == nil {
			require.NoError(t, listener.Close())
			return port
		}
	}
	require.Fail(t, "no port is free")
	return ""
}

// Process is a program that ends with the test at the latest.
type Process struct {
	LogFile string

	t    T
	path string
	args []string
	env  []string

	mu     sync.Mutex
	cmd    *exec.Cmd
	exited chan struct{}
}

// Spawn starts a program with no environment but the given one. Its output goes to a file in the directory.
func Spawn(t T, dir, path string, args, env []string) *Process {
	t.Helper()
	log, err := os.CreateTemp(dir, filepath.Base(path)+"-*.log")
	require.NoError(t, err)
	require.NoError(t, log.Close())
	proc := &Process{LogFile: log.Name(), t: t, path: path, args: args, env: append(env, "HOME="+dir)}
	proc.Launch()
	t.Cleanup(proc.Kill)
	return proc
}

// Launch starts the program again after it has ended.
func (proc *Process) Launch() {
	log, err := os.OpenFile(proc.LogFile, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(proc.t, err)
	defer func() { _ = log.Close() }()
	cmd, exited := exec.CommandContext(context.Background(), proc.path, proc.args...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr = proc.env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	require.NoError(proc.t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	proc.mu.Lock()
	defer proc.mu.Unlock()
	proc.cmd, proc.exited = cmd, exited
}

func (proc *Process) current() (*exec.Cmd, <-chan struct{}) {
	proc.mu.Lock()
	defer proc.mu.Unlock()
	return proc.cmd, proc.exited
}

// PID is the id of the current process.
func (proc *Process) PID() int {
	cmd, _ := proc.current()
	return cmd.Process.Pid
}

// Signal does nothing to a process that has ended.
func (proc *Process) Signal(signal syscall.Signal) {
	cmd, _ := proc.current()
	_ = cmd.Process.Signal(signal)
}

// Wait returns the exit code.
func (proc *Process) Wait() int {
	cmd, exited := proc.current()
	<-exited
	return cmd.ProcessState.ExitCode()
}

// Kill ends the process without warning.
func (proc *Process) Kill() {
	proc.Signal(syscall.SIGKILL)
	proc.Wait()
}

// Running reports whether the process has yet to end.
func (proc *Process) Running() bool {
	_, exited := proc.current()
	select {
	case <-exited:
		return false
	default:
		return true
	}
}

// Log returns all that the program has printed.
func (proc *Process) Log() string {
	text, err := os.ReadFile(proc.LogFile)
	require.NoError(proc.t, err)
	return string(text)
}
