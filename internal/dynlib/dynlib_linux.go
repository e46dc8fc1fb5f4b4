//go:build amd64 || arm64

package dynlib

import (
	"fmt"
	"strings"

	"github.com/ebitengine/purego"
)

// Global stands for all the libraries whose symbols are global, such as C's own.
const Global = purego.RTLD_DEFAULT

// Open loads a library. With global, those that are loaded later see its symbols.
func Open(path string, global bool) (library uintptr, err error) {
	scope := purego.RTLD_LOCAL
	if global {
		scope = purego.RTLD_GLOBAL
	}
	if library, err = purego.Dlopen(path, purego.RTLD_NOW|scope); err == nil {
		return library, nil
	}
	// The name may be that of another library, which this one needs.
	if name, missing := strings.CutSuffix(err.Error(), ": cannot open shared object file: No such file or directory"); missing {
		return 0, fmt.Errorf("%s was not found", name)
	}
	return 0, fmt.Errorf("the loader says %w", err)
}

// Close unloads a library.
func Close(library uintptr) error { return purego.Dlclose(library) }

// Find returns the address of a symbol, or 0 if it is missing.
func Find(library uintptr, symbol string) uintptr {
	address, _ := purego.Dlsym(library, symbol)
	return address
}

// Register sets a variable of a function's type. Unlike [Call], that can pass a struct by value.
func Register(variable any, function uintptr) { purego.RegisterFunc(variable, function) }

// Call calls a function. A Go pointer must be converted in the call's own argument list, which keeps it from moving.
//
//go:uintptrescapes
func Call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
