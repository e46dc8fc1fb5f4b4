// Package repo finds the repository's files for tests, also in a build with -trimpath.
package repo

import (
	"os"
	"path/filepath"
)

// start is the folder of the package under test, read before any test can leave it.
var start, _ = os.Getwd()

// Path returns the path of a file or folder, given from the top of the repository.
func Path(name ...string) string {
	top := start
	for top != filepath.Dir(top) {
		if _, err := os.Stat(filepath.Join(top, "go.mod")); err == nil {
			break
		}
		top = filepath.Dir(top)
	}
	return filepath.Join(top, filepath.Join(name...))
}
