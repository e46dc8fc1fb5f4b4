// Package driver calls CUDA's driver or HIP's runtime, and NCCL or RCCL, which it binds at run time.
package driver

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/dynlib"
)

// A Driver is a vendor's library. It is never unloaded, since it has threads of its own.
type Driver struct {
	symbols   *Symbols
	addresses [functionCount]uintptr
}

// Open binds the first of the libraries that loads.
func Open(symbols *Symbols, libraries []string) (*Driver, error) {
	d := &Driver{symbols: symbols}
	if _, err := bindFirst(libraries, symbols[:], d.addresses[:], backend.ErrOldDriver); err != nil {
		return nil, err
	}
	return d, nil
}

// bindFirst finds the symbols that are not empty in the first of the libraries that loads, and
// returns its path. If one is missing, the error wraps lacking.
func bindFirst(libraries, symbols []string, addresses []uintptr, lacking error) (path string, err error) {
	runtime.LockOSThread() // the loader keeps its last error with the thread
	defer runtime.UnlockOSThread()
	var causes []string
	for _, path := range libraries {
		library, err := dynlib.Open(path, false)
		if err != nil {
			causes = append(causes, err.Error())
			continue
		}
		for i, symbol := range symbols {
			if symbol == "" {
				continue
			}
			if addresses[i] = dynlib.Find(library, symbol); addresses[i] == 0 {
				return "", fmt.Errorf("%w, since %s lacks %s", lacking, path, symbol)
			}
		}
		return path, nil
	}
	return "", fmt.Errorf("%w, since %s", backend.ErrNoLibrary, strings.Join(causes, "; "))
}

// Has reports whether this vendor uses the function.
func (d *Driver) Has(f Function) bool { return d.addresses[f] != 0 }

// Call returns a [backend.DriverError] if the function fails. A Go pointer must be
// converted in the call's own argument list, which keeps it from moving.
//
//go:uintptrescapes
func (d *Driver) Call(f Function, args ...uintptr) error {
	if len(args) != len(Signatures[f])-len("i:") {
		return fmt.Errorf("%s was given %d arguments", d.symbols[f], len(args))
	}
	if code := int32(dynlib.Call(d.addresses[f], args...)); code != 0 {
		return &backend.DriverError{Call: d.symbols[f], Code: int(code), Name: d.errorName(code)}
	}
	return nil
}

func (d *Driver) errorName(code int32) string {
	var name uintptr
	if d.Has(ErrorName) {
		dynlib.Call(d.addresses[ErrorName], uintptr(code), uintptr(unsafe.Pointer(&name)))
	} else {
		name = dynlib.Call(d.addresses[ErrorNameResult], uintptr(code))
	}
	return cmp.Or(stringAt(name), "unknown error")
}

// stringAt copies a C string, which may be null.
func stringAt(address uintptr) string {
	length := 0
	for address != 0 && dynlib.Bytes(address+uintptr(length), 1)[0] != 0 {
		length++
	}
	return string(dynlib.Bytes(address, length))
}
