//go:build amd64 || arm64

package main

import "github.com/ebitengine/purego"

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
