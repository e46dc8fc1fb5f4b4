package mpi

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
)

// load opens the library at path, or without one, the first that is found.
func (l launch) load(path string) (*library, error) {
	if errPlatform != nil {
		return nil, fault.Mark(backend.ErrNoLibrary, errPlatform)
	}
	if path == "" {
		path = findFile(libraryFolders(ancestors(), os.Getenv), l.libraries)
	}
	if path != "" {
		return openLibrary(path)
	}
	var causes []string
	for _, name := range l.libraries {
		lib, err := openLibrary(name)
		if !errors.Is(err, backend.ErrNoLibrary) {
			return lib, err
		}
		causes = append(causes, err.Error())
	}
	return nil, fault.Errorf(backend.ErrNoLibrary, "no MPI library is installed with the launcher, or with an mpiexec on the PATH, and %s",
		strings.Join(causes, "; "))
}

func findFile(folders, names []string) string {
	for _, folder := range folders {
		for _, name := range names {
			if _, err := os.Stat(filepath.Join(folder, name)); err == nil {
				return filepath.Join(folder, name)
			}
		}
	}
	return ""
}

// launcherProgram matches the launchers, and the daemons that they start on each host.
var launcherProgram = regexp.MustCompile(`^(hydra_pmi_proxy|mpiexec|mpirun|prte|prted|prterun|orted|orterun)(\.|$)`)

// libraryFolders lists where to look, given the programs that led to this process, nearest first.
func libraryFolders(ancestors []string, getenv func(string) string) (folders []string) {
	if folder := getenv("OMPI_LIBDIR_LOC"); filepath.IsAbs(folder) {
		folders = append(folders, folder)
	}
	programs := slices.DeleteFunc(slices.Clone(ancestors), func(program string) bool {
		return !launcherProgram.MatchString(filepath.Base(program))
	})
	for _, folder := range filepath.SplitList(getenv("PATH")) {
		if program, err := filepath.EvalSymlinks(filepath.Join(folder, "mpiexec")); err == nil && filepath.IsAbs(folder) {
			programs = append(programs, program)
		}
	}
	debian := map[string]string{"amd64": "lib/x86_64-linux-gnu", "arm64": "lib/aarch64-linux-gnu"}[runtime.GOARCH]
	for _, program := range programs {
		for _, lib := range []string{"lib", "lib64", debian, "lib/release"} {
			folders = append(folders, filepath.Join(program, "../..", lib))
		}
	}
	return folders
}

var parentLine = regexp.MustCompile(`(?m)^PPid:\s*([1-9]\d*)$`)

// ancestors returns the programs of this process's parent, of its parent and so on, where they can be read.
func ancestors() (programs []string) {
	for process := "/proc/self"; ; {
		status, _ := os.ReadFile(process + "/status")
		parent := parentLine.FindSubmatch(status)
		if parent == nil {
			return programs
		}
		process = "/proc/" + string(parent[1])
		if program, err := os.Readlink(process + "/exe"); err == nil {
			programs = append(programs, program)
		}
	}
}
