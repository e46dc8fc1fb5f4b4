// Package dynlib calls C libraries that it loads at run time, without cgo. A program that imports it is linked dynamically.
package dynlib

import (
	"fmt"
	"unsafe"
)

// Bytes views memory that belongs to a library.
func Bytes(address uintptr, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}

// Bind loads a library, and registers the variables that functions points to by their symbols.
func Bind(path string, functions map[string]any) error {
	library, err := Open(path, false)
	if err != nil {
		return err
	}
	for symbol, variable := range functions {
		function := Find(library, symbol)
		if function == 0 {
			return fmt.Errorf("%s lacks %s", path, symbol)
		}
		Register(variable, function)
	}
	return nil
}
