package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// variant is a choice of Go's cryptographic module.
type variant struct{ suffix, module string }

var (
	plain   = variant{"", "off"}
	fips140 = variant{"-fips", "v1.0.0"}
)

// compile returns every command of the project as a static program, by name.
func compile(ctx context.Context, version, arch string, v variant) (tree, error) {
	dir, err := os.MkdirTemp("", "echelon-dist-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// With -buildvcs=false, a source archive builds the same bytes as a clone. The Makefile explains the tag.
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-tags=grpcnotrace",
		"-ldflags=-s -w -X echelon.dev/echelon/internal/version.release="+version, "-o", dir, "./cmd/...")
	build.Env = append(os.Environ(),
		"CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0", "GOFIPS140="+v.module)
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return nil, fmt.Errorf("compiling for %s with GOFIPS140=%s: %w", arch, v.module, err)
	}
	programs, err := readTree(dir, "")
	for name, program := range programs {
		programs[name] = file{data: program.data, executable: true}
	}
	return programs, err
}
