package standin

import (
	"errors"
	"os"
	"syscall"

	"github.com/ebitengine/purego"
)

// bind loads a library, and sets the variables that functions points to by their symbols.
func bind(path string, functions map[string]any) error {
	library, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	for symbol, function := range functions {
		purego.RegisterLibFunc(function, library, symbol)
	}
	return nil
}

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
