// Package driver calls CUDA's driver or HIP's runtime, and NCCL or RCCL, which it binds at run time.
package driver

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
)

// A Driver is a vendor's library. It is never unloaded, since it has threads of its own.
type Driver struct {
	symbols   *Symbols
	addresses [functionCount]uintptr
}

// Open binds the first of the libraries that loads.
func Open(symbols *Symbols, libraries []string) (*Driver, error) {
	runtime.LockOSThread() // the loader keeps its last error with the thread
	defer runtime.UnlockOSThread()
	library, path, err := openFirst(libraries)
	if err != nil {
		return nil, err
	}
	d := &Driver{symbols: symbols}
	for f, symbol := range symbols {
		if symbol == "" {
			continue
		}
		if d.addresses[f], err = findSymbol(library, symbol); err != nil {
			return nil, fmt.Errorf("%w: %s lacks %s", backend.ErrOldDriver, path, symbol)
		}
	}
	return d, nil
}

func openFirst(libraries []string) (library uintptr, path string, err error) {
	var causes []string
	for _, path := range libraries {
		if library, err = openLibrary(path); err == nil {
			return library, path, nil
		}
		causes = append(causes, err.Error())
	}
	return 0, "", fmt.Errorf("%w: %s", backend.ErrNoLibrary, strings.Join(causes, "; "))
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
	if code := int32(call(d.addresses[f], args...)); code != 0 {
		return &backend.DriverError{Call: d.symbols[f], Code: int(code), Name: d.errorName(code)}
	}
	return nil
}

func (d *Driver) errorName(code int32) string {
	var name uintptr
	if d.Has(ErrorName) {
		call(d.addresses[ErrorName], uintptr(code), uintptr(unsafe.Pointer(&name)))
	} else {
		name = call(d.addresses[ErrorNameResult], uintptr(code))
	}
	return cmp.Or(stringAt(name), "unknown error")
}

// stringAt copies a C string, which may be null.
func stringAt(address uintptr) string {
	length := 0
	for address != 0 && Bytes(address+uintptr(length), 1)[0] != 0 {
		length++
	}
	return string(Bytes(address, length))
}

// Bytes views host memory that belongs to the driver.
func Bytes(address uintptr, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}
