// Package version says which build is running.
package version

import (
	"crypto/fips140"
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by the linker for a packaged build.
var release string

// Number returns the release's version, or else the version that the Go toolchain derived from the commit.
func Number() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}

// Describe returns the line that -version prints.
func Describe(program string) string {
	text := fmt.Sprintf("%s %s (%s, %s/%s", program, Number(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	if fips140.Enabled() {
		text += ", FIPS 140-3 mode"
	}
	return text + ")"
}

// UserAgent is how the operator names itself to an API server.
func UserAgent() string { return "echelon/" + Number() }
