package contract

import (
	"bytes"
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/eaglet/eaglet/"

var goos = flag.String("goos", "", "the system to check, instead of this one")

type listing struct {
	ImportPath, Name, Export string
	Imports, Deps            []string
}

// folder is the import path within the module, or "" for another module's.
func folder(importPath string) string {
	if rest, ours := strings.CutPrefix(importPath, module); ours {
		return rest
	}
	return ""
}

func isInternal(folder string) bool { return slices.Contains(strings.Split(folder, "/"), "internal") }

func isLibrary(folder string) bool {
	return folder != "" && !isInternal(folder) && !strings.HasPrefix(folder, "examples")
}

func list(t *testing.T, arguments ...string) (packages []listing) {
	t.Helper()
	// Reading the folders lets go test's cache see any change to the source.
	require.NoError(t, filepath.WalkDir("../../..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		return err
	}))
	command := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"list", "-json=ImportPath,Name,Export,Imports,Deps"}, arguments)...)
	command.Stderr = os.Stderr
	if *goos != "" {
		command.Env = append(os.Environ(), "GOOS="+*goos)
	}
	output, err := command.Output()
	require.NoError(t, err)
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p listing
		require.NoError(t, decoder.Decode(&p))
		packages = append(packages, p)
	}
	return packages
}
