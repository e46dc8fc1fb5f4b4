//go:build !linux || !(amd64 || arm64)

package dynlib

import "errors"

// Open always fails on this platform.
func Open(path string, _ bool) (uintptr, error) {
	return 0, errors.New("loading " + path + " needs Linux on amd64 or arm64")
}

// SaveSignals has nothing to save on this platform.
func SaveSignals() (restore func()) { return func() {} }

// The rest is never reached, since no library opens.

const Global = 0

func Close(uintptr) error              { return nil }
func Find(uintptr, string) uintptr     { return 0 }
func Register(any, uintptr)            {}
func Call(uintptr, ...uintptr) uintptr { return 1 }
