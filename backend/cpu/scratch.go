package cpu

import "unsafe"

// scratch is a worker's own memory. The calls live here because they would
// otherwise escape to the heap, being passed to function values.
type scratch struct {
	dotCall       dotCall
	combineCall   combineCall
	stripCall     stripCall
	packedCall    packedCall
	transposeCall transposeCall
	compressCall  compressCall
	roundCall     roundCall
	wideCall      wideCall
	weighCall     weighCall

	stripEnd uintptr // is where the last strip ended. A strip that starts there has already been prefetched.

	partial, results, inputs, scores, outputs floats
	scales, totals, expanded, halves          floats
	recurrence, piece, stripScales            floats
	groups                                    []int8Group
	bytes, scaleBytes                         []byte
	patches                                   []patch
	pieces                                    [][]byte
}

// floats is a buffer that grows as needed, and keeps no contents when it does.
type floats []float32

func (f *floats) take(n int) []float32 {
	if len(*f) < n {
		*f = alignedFloats(n + n/4)
	}
	return (*f)[:n]
}

// matrix returns rows whose length is padded to whole groups of columns.
func (f *floats) matrix(rows, cols int) matrix {
	cols = roundUp(cols, columnGroup)
	return matrix{f.take(rows * cols), rows, cols, cols}
}

// alignedFloats starts at a cache line, so that no vector straddles two.
func alignedFloats(n int) []float32 {
	const line = 64
	values := make([]float32, n+line/4)
	skip := -uintptr(unsafe.Pointer(&values[0])) % line / 4
	return values[skip:][:n]
}

func grown[T any](buffer *[]T, n int) []T {
	if len(*buffer) < n {
		*buffer = make([]T, n)
	}
	return (*buffer)[:n]
}
