package bench

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	bed "echelon.dev/echelon/test/testbed"
)

// floorProgram is the program in the directory floor, while it runs.
type floorProgram struct {
	b     *testing.B
	cmd   *exec.Cmd
	names io.WriteCloser
}

// startFloor returns once the program has listed the namespace's objects. It ends with the benchmark at the latest.
func startFloor(b *testing.B, n *bed.Namespace) *floorProgram {
	b.Helper()
	binary := filepath.Join(n.Dir, "floor")
	bed.Output(b, exec.CommandContext(b.Context(), "go", "build", "-o", binary, "./floor"))
	cmd := exec.CommandContext(b.Context(), binary, n.Kubeconfig, n.Name)
	names, err := cmd.StdinPipe()
	require.NoError(b, err)
	output, err := cmd.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	require.True(b, bufio.NewScanner(output).Scan())
	return &floorProgram{b, cmd, names}
}

func (p *floorProgram) deletePod(name string) error {
	_, err := fmt.Fprintln(p.names, name)
	return err
}

// end stops the program, and returns the CPU time that it has taken.
func (p *floorProgram) end() (seconds float64) {
	require.NoError(p.b, p.names.Close())
	require.NoError(p.b, p.cmd.Wait())
	return (p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()).Seconds()
}
