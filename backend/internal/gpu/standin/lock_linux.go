package standin

import (
	"errors"
	"os"
	"syscall"
)

// lockFile waits until no other goroutine or process holds the file.
func lockFile(path string) (unlock func(), err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}
