package standin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing/fstest"

	"github.com/eaglet/eaglet/internal/filelock"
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
	compiler, err := describeCompiler()
	if err != nil {
		return "", err
	}
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%s%q%q", compiler, flags, files)) // fmt sorts a map's keys
	path := filepath.Join(root, "eaglet", "standin", fmt.Sprintf("%s-%x.so", name, hash[:12]))
	unlock, err := filelock.Lock(context.Background(), path+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	dir := path + ".build"
	defer func() { _ = os.RemoveAll(dir) }()
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	if err := cmp.Or(os.RemoveAll(dir), os.CopyFS(dir, tree)); err != nil { // a killed build may have left one
		return "", err
	}
	if err := build(dir); err != nil {
		return "", err
	}
	return path, os.Rename(filepath.Join(dir, libraryName), path)
}

func compile(dir string, flags []string, more ...string) error {
	command := exec.Command("g++", slices.Concat(flags, more)...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}
