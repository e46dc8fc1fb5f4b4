package backend

import (
	"errors"
	"fmt"
	"log/slog"
)

// These say why a GPU backend cannot start.
var (
	ErrNoLibrary       = errors.New("no driver library")
	ErrNoDevice        = errors.New("no device")
	ErrOldDriver       = errors.New("the driver is too old")
	ErrUnsupportedChip = errors.New("unsupported chip")
)

// A GPU describes a card.
type GPU struct {
	// Name is the product's name, and Chip is its architecture, such as sm_90 or gfx942.
	Name, Chip string
	// Memory is its size in bytes.
	Memory int64
	// Unusable, if set, is [ErrOldDriver] or [ErrUnsupportedChip], with details.
	Unusable error
}

// GPUOptions configures a GPU backend. The zero value takes most of the first card.
type GPUOptions struct {
	// Device is an index into the list of devices.
	Device int
	// MemoryFraction, up to 1, is the share of the card that is claimed at once for weights,
	// caches and tensors. The default is 0.9 of what is free.
	MemoryFraction float64
	// NoGraphs launches each kernel by itself, even in work that repeats. By default, such work is captured
	// as a graph and replayed. A card keeps up to 512 graphs, and as many again that have exchanges.
	NoGraphs bool
	// PlainKernels avoids the matrix units. It is many times slower.
	PlainKernels bool
	// Library is the path of the driver's library. By default it is sought under its usual names.
	Library string
	// Logger, if set, reports each kernel or graph that failed and was replaced by a slower way.
	Logger *slog.Logger

	_ [0]func() // no ==, so that fields of any type can be added
}

// Bounded is implemented by a backend whose memory is fixed, so that a cache can be sized to fit.
type Bounded interface {
	// FreeMemory returns the bytes that nothing holds.
	FreeMemory() int64
}

// A MemoryError says that a device lacks room.
type MemoryError struct {
	// Needed and Free are in bytes. Free may be the larger if the free memory is fragmented.
	Needed, Free int64
}

func (e *MemoryError) Error() string {
	return fmt.Sprintf("out of device memory (%d bytes are needed, and %d are free)", e.Needed, e.Free)
}

// A DriverError is a failed call to a driver. A kernel that fails while it runs shows in a later call.
type DriverError struct {
	// Call is the driver's function, and Kernel, if set, what it was to launch.
	Call, Kernel string
	// Code is the driver's error code, and Name is the driver's name for it.
	Code int
	Name string
}

func (e *DriverError) Error() string {
	call := e.Call
	if e.Kernel != "" {
		call += " of " + e.Kernel
	}
	return fmt.Sprintf("%s failed with %s (%d)", call, e.Name, e.Code)
}
