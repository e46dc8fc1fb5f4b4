// Package filelock lets processes take turns at making a file.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const lockPollInterval = 50 * time.Millisecond

// Lock takes the same lock on path as Python's filelock. The system releases it
// when the process dies, so it cannot go stale. On a file system without locks, it succeeds at once.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		file, err := openLockFile(path)
		if err != nil {
			return nil, err
		}
		locked, err := tryLock(file)
		if locked && isStillAt(file, path) {
			return func() { release(file) }, nil
		}
		release(file)
		if err != nil {
			return nil, fmt.Errorf("cannot lock %s (%w)", path, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(lockPollInterval):
		}
	}
	return nil, ctx.Err()
}

// openLockFile makes a new file writable by its group whatever the umask, as Python's
// client does, so that the users of a shared cache can wait for each other.
func openLockFile(path string) (*os.File, error) {
	const mode = 0o664
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, os.ErrExist) {
		return os.OpenFile(path, os.O_RDWR|os.O_CREATE, mode)
	}
	if err == nil {
		_ = file.Chmod(mode) // some file systems have no modes
	}
	return file, err
}

// isStillAt guards against the versions of filelock that delete the file as they
// release it: a lock on a deleted file excludes nobody.
func isStillAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	current, err := os.Stat(path)
	return err == nil && os.SameFile(opened, current)
}
