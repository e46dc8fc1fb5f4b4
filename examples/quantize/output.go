package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

// checkVacant returns an error unless out is missing or an empty folder.
func checkVacant(out, model string) error {
	info, err := os.Stat(out)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fault.In(err, "-out")
	}
	if source, err := os.Stat(model); err == nil && os.SameFile(info, source) {
		return fmt.Errorf("-out %s is the source itself", out)
	}
	if !info.IsDir() {
		return fmt.Errorf("-out %s is not a folder", out)
	}
	entries, err := os.ReadDir(out)
	if len(entries) > 0 {
		return fmt.Errorf("-out %s is not empty: it holds %s", out, entries[0].Name())
	}
	return err
}

// createWhole has fill write a folder inside a hidden one beside out, and then renames it to out.
func createWhole(out string, fill func(dir string) error) (err error) {
	if out, err = filepath.Abs(out); err != nil {
		return err
	}
	if resolved, err := filepath.EvalSymlinks(out); err == nil {
		out = resolved
	}
	staging, err := newStaging(out)
	if err != nil {
		return fmt.Errorf("-out needs a staging folder beside it: %w", fault.Plain(err))
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()

	dir := filepath.Join(staging, "output")
	if _, err := os.Lstat(out); err == nil {
		// Find now, and not after hours, that this is a mount point or the like.
		if err := errors.Join(os.Rename(out, dir), os.Rename(dir, out)); err != nil {
			return fmt.Errorf("-out %s cannot be replaced (%w); name a new folder inside it", out, err)
		}
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	if err := fill(dir); err != nil {
		return err
	}
	if info, err := os.Stat(out); err == nil && info.IsDir() {
		// Remove refuses a folder that has gained files meanwhile.
		if err := errors.Join(os.Chmod(dir, info.Mode()), os.Remove(out)); err != nil {
			return err
		}
	}
	return os.Rename(dir, out)
}

// newStaging also removes the staging folders of earlier runs for out. Each is moved
// away first, so that a run that is still alive fails, and cannot publish part of its files.
func newStaging(out string) (string, error) {
	parent, prefix := filepath.Dir(out), "."+filepath.Base(out)+".incomplete-"
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return "", err
	}
	siblings, err := os.ReadDir(parent)
	if err != nil {
		return "", err
	}
	staging, err := os.MkdirTemp(parent, prefix+"*") // the name may have a * of its own
	if err != nil {
		return "", err
	}
	for _, sibling := range siblings {
		stale := filepath.Join(staging, sibling.Name())
		if strings.HasPrefix(sibling.Name(), prefix) && os.Rename(filepath.Join(parent, sibling.Name()), stale) == nil {
			_ = os.RemoveAll(stale) // tried again with staging
		}
	}
	return staging, nil
}
