//go:build amd64 || arm64

package driver

import "github.com/ebitengine/purego"

func openLibrary(path string) (uintptr, error) {
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func findSymbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }

// bindTyped sets a variable of a function's type. Unlike call, it can pass a struct by value.
func bindTyped(variable any, function uintptr) { purego.RegisterFunc(variable, function) }

//go:uintptrescapes
func call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
