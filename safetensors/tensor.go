// Package safetensors reads and writes checkpoints in the safetensors format,
// as one file or as shards listed in an index.
//
// [Open] maps the files into memory and reads only their headers, so its cost
// does not grow with the size of the weights. Files are untrusted input: a
// malformed one gives an error that names the file and the cause.
//
// [Write] writes one file, and [FolderWriter] a checkpoint too large for memory.
package safetensors

import (
	"fmt"
	"math"
	"slices"
)

// A Tensor is a named array, stored row-major and little-endian.
type Tensor struct {
	// Name is unique within a checkpoint.
	Name string
	// DType is the type of the elements.
	DType DType
	// Shape counts elements, also for types narrower than a byte. It is empty
	// for a scalar.
	Shape []int
	// Data, when it comes from a [Checkpoint], is a read-only view of the mapped
	// file. It may be unaligned for its element type. Reading it after the
	// checkpoint's Close crashes the program.
	Data []byte
}

// byteSize returns the length of the data of a tensor of this type and shape.
func byteSize(dtype DType, shape []int) (int64, error) {
	bits := int64(dtype.Bits())
	if bits == 0 {
		return 0, fmt.Errorf("unknown dtype %q", dtype)
	}
	if slices.ContainsFunc(shape, func(dim int) bool { return dim < 0 }) {
		return 0, fmt.Errorf("shape %v has a negative dimension", shape)
	}
	for _, dim := range shape {
		if dim > 0 && bits > math.MaxInt64/int64(dim) {
			return 0, fmt.Errorf("the size of shape %v overflows", shape)
		}
		bits *= int64(dim)
	}
	if bits%8 != 0 {
		return 0, fmt.Errorf("%s of shape %v is not a whole number of bytes", dtype, shape)
	}
	return bits / 8, nil
}
