package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

// ReadImage returns the bytes of a file, which may be a pipe.
func ReadImage(path string) ([]byte, error) {
	const maxBytes = 256 << 20
	if strings.HasPrefix(path, "http://") || strings.HasPrefix(path, "https://") {
		return nil, fmt.Errorf("the image %s is a URL; download it first", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fault.Plain(err)
	}
	image, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	switch {
	case len(image) > maxBytes:
		err = fmt.Errorf("%s has more than %d MiB", path, maxBytes>>20)
	case len(image) == 0 && err == nil:
		err = fmt.Errorf("%s is empty", path)
	}
	return image, errors.Join(fault.Plain(err), file.Close())
}

// Await returns the result of read, unless ctx ends first. The read then continues in the background, since not
// every file supports deadlines.
func Await[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}
