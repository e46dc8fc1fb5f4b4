//go:build !linux || !(amd64 || arm64)

package driver

import "errors"

var errPlatform = errors.New("GPUs need Linux on amd64 or arm64")

func openLibrary(string) (uintptr, error) { return 0, errPlatform }

func findSymbol(uintptr, string) (uintptr, error) { return 0, errPlatform }

// These are never reached, since no library opens.

func bindTyped(any, uintptr) {}

func call(uintptr, ...uintptr) uintptr { return 1 }
