package standin

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
)

// libraryName is the file that a build must leave in its folder.
const libraryName = "library.so"

// describeCompiler tells compilers apart, and the processors that they take for native.
var describeCompiler = sync.OnceValues(func() ([]byte, error) {
	version, err := exec.Command("g++", "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("the stand-in needs g++: %w", err)
	}
	target, err := exec.Command("g++", "-march=native", "-Q", "--help=target").Output()
	return append(version, target...), err
})

// cached returns the path of a library. Unless some process has built it from the same
// files and flags, it calls build with a folder that holds the files.
func cached(name string, files map[string]string, flags []string, build func(dir string) error) (string, error) {
	path, err := cachePath(name, files, flags)
	if err != nil {
		return "", err
	}
	unlock, err := lockFile(path + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	dir := path + ".build"
	defer func() { _ = os.RemoveAll(dir) }()
	if err := writeFiles(dir, files); err != nil {
		return "", err
	}
	if err := build(dir); err != nil {
		return "", err
	}
	return path, os.Rename(filepath.Join(dir, libraryName), path)
}

func cachePath(name string, files map[string]string, flags []string) (string, error) {
	compiler, err := describeCompiler()
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	hash.Write(fmt.Appendf(nil, "%s%q", compiler, flags))
	for _, file := range slices.Sorted(maps.Keys(files)) {
		hash.Write(fmt.Appendf(nil, "%q%d:%s", file, len(files[file]), files[file]))
	}
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root = filepath.Join(root, "eaglet", "standin")
	return filepath.Join(root, fmt.Sprintf("%s-%x.so", name, hash.Sum(nil)[:12])), os.MkdirAll(root, 0o755)
}

func writeFiles(dir string, files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func compile(dir string, flags []string, more ...string) error {
	command := exec.Command("g++", slices.Concat(flags, more)...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}
