// Package project finds the project's files from within a test, whichever package that test is in.
package project

import (
	"os"
	"path/filepath"
)

// Path returns the path of a file of the project.
func Path(parts ...string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(append([]string{dir}, parts...)...)
}
