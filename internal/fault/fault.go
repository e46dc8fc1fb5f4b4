// Package fault makes errors that read as one sentence. [Mark] lets an error match a sentinel without showing
// its text. [In] adds where the error happened.
package fault

import (
	"errors"
	"fmt"
	"io/fs"
)

// marked reads as its error, and also matches its kind.
type marked struct{ err, kind error }

func (m *marked) Error() string   { return m.err.Error() }
func (m *marked) Unwrap() []error { return []error{m.err, m.kind} }

// Mark returns an error that reads as err, and matches both err and kind.
func Mark(kind, err error) error { return &marked{err, kind} }

// Errorf is [fmt.Errorf] for an error that also matches kind.
func Errorf(kind error, format string, args ...any) error {
	return Mark(kind, fmt.Errorf(format, args...))
}

// Unsupported returns an error that matches [errors.ErrUnsupported], and reads "eaglet does not support" and
// then the formatted text.
func Unsupported(format string, args ...any) error {
	return Errorf(errors.ErrUnsupported, "eaglet does not support %w", fmt.Errorf(format, args...))
}

type placed struct {
	place string
	err   error
}

func (p *placed) Unwrap() error { return p.err }

func (p *placed) Error() string {
	place := p.place
	for err := p.err; ; {
		if inner, ok := err.(*placed); ok { //nolint:errorlint // a wrapper may have text of its own
			place, err = inner.place+" of "+place, inner.err
		} else if list, ok := err.(interface{ Unwrap() []error }); ok && saysOnly(err, list.Unwrap()) {
			err = list.Unwrap()[0]
		} else {
			return "in " + place + ", " + Plain(err).Error()
		}
	}
}

// saysOnly reports whether err reads as the first error that it wraps, as after [Mark], or [errors.Join] of one.
func saysOnly(err error, wrapped []error) bool {
	return len(wrapped) > 0 && wrapped[0] != nil && wrapped[0].Error() == err.Error()
}

// In says where a fault is. Places nest, as in "in line 3 of FILE, a quote is missing". It returns nil for nil.
func In(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return &placed{fmt.Sprintf(format, args...), err}
}

// Plain rewords an error that comes straight from package os. It returns any other as it is.
func Plain(err error) error {
	path, ok := err.(*fs.PathError) //nolint:errorlint // a wrapper has text of its own
	switch {
	case !ok:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return Errorf(err, "%s does not exist", path.Path)
	case path.Op == "open" || path.Op == "read" || path.Op == "write":
		return Errorf(err, "cannot %s %s (%v)", path.Op, path.Path, path.Err)
	}
	return Errorf(err, "cannot use %s (%v)", path.Path, path.Err)
}
